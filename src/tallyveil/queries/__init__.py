"""Budgeted questions to confidential records. Start at `desk.py`."""
