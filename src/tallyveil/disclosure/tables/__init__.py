"""Published tables, in which every cell is a range."""
