"""Tally to tables."""
