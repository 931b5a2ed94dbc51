"""Epsilon as a social choice, after Abowd and Schmutte (arXiv 1808.06303)."""
