"""Integer feasibility problems: find counts whose sums lie in given ranges, and prove bounds on all solutions."""
