"""The accuracy of protected counts, measured against the truth. Every result of this package is confidential."""
