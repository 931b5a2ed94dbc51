"""Simulated releases of a study, for a committee to try. Nothing here charges the ledger or makes a release."""
