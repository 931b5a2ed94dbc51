"""Whole numbers whose sums lie in ranges: finding some, and proving what holds for all."""
