"""Choosing what to measure, from public inputs alone."""
