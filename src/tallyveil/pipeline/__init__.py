"""The jobs behind the commands, and the files that they write."""
