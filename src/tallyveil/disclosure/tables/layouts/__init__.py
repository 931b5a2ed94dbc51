"""Turn tables as offices lay them out into long form, with a row for each cell. Start at `finding.find_tables`."""
