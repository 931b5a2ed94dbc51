"""Draft a new study from a list of areas and a codebook."""
