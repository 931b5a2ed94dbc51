"""Reading users' tables, writing ours, and publishing files and folders durably."""
