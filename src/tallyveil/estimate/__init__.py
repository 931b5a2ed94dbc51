"""Post-processing: from noisy measurements to consistent integer counts. Nothing here can reach the records."""
