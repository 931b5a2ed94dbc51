"""Read and write the US Census Bureau's file formats."""
