"""Drafts of new studies, from a list of areas and a codebook."""
