"""The query server and the privacy console."""
