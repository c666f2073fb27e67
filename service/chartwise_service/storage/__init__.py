"""The database and the object store. Every call blocks, so callers use threads."""
