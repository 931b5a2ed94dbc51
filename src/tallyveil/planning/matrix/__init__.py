"""The matrix mechanism: measure a strategy, and work out a workload of linear queries from it."""
