"""Rows to tally. The scan groups by columns and buckets and adds up weights; it knows no metric."""
