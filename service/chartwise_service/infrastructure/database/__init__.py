"""SQLite or PostgreSQL. Every call blocks, so callers use threads."""
