"""The matrix mechanism (Li and others, 2010): measure a strategy, and derive a workload of linear queries from it."""
