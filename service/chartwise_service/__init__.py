"""The chartwise service: routes, use cases, wire formats and storage."""
