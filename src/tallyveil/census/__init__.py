"""The US Census Bureau's file formats."""
