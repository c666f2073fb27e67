"""Models, their versions and aliases, and the copies of them in memory."""
