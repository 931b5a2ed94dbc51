"""Noise, budgets and the ledger. Every privacy claim rests on this package: see docs/privacy.md."""
