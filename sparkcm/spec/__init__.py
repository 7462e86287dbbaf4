"""The job: typed, and validated before any scan."""
