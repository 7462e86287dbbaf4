"""From tables to decisions: comparisons, fairness, findings and checks."""
