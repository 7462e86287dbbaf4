"""Opening inputs and resolving their columns."""
