"""The HTTP server, and what all routes share."""
