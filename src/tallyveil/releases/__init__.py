"""Running, storing and reading a release. Start at `run.py`."""
