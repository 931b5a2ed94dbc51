"""Budgeted queries on confidential records, and randomized-response surveys. Start at `session.py`."""
