"""Charts and HTML pages, made from plain tables."""
