"""Published tables, in which every cell is a range: choosing, reading and writing them."""
