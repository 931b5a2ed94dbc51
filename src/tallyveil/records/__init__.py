"""The only package that reads confidential records."""
