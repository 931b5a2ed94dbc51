"""Pages made from plain tables."""
