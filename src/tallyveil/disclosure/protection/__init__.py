"""The traditional protections. None of them is differentially private."""
