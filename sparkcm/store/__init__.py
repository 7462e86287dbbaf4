"""Writing and replacing periods, and reading them back."""
