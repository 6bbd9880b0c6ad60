"""What a test changed in its process, and what it used of the host."""
