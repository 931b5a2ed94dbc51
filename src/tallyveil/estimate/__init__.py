"""From noisy measurements to whole numbers. Nothing here can reach the records."""
