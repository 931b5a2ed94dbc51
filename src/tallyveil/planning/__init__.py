"""What to measure, chosen from public inputs alone."""
