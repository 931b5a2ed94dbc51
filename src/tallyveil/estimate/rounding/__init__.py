"""Rounding estimates to integers that still add up to the parent and keep the limits."""
