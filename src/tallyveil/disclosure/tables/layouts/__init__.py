"""Tables as offices lay them out, turned into a row for each cell. Start at `finding.py`."""
