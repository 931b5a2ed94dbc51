"""How far protected counts are from the truth. All that comes out of here is confidential."""
