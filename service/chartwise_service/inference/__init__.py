"""Using a version. `/v1`, `/v2` and the page's form are adapters over one service."""
