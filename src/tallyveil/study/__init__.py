"""The public side of a study: its file, attributes, areas and rules. Nothing here reads records."""
