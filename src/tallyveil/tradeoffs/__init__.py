"""Simulated releases, scored for accuracy and risk, and the choice of epsilon. Start at `experiment.py`."""
