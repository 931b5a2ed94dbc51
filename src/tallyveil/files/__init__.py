"""Read users' tables, write result tables, and publish files and folders durably."""
