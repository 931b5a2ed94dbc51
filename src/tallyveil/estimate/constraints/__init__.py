"""A study's invariants and bounds, turned into limits that the sweep can enforce one family at a time."""
