"""Invented populations, made from public inputs alone."""
