"""The chartwise service: routes, use cases, codecs and storage."""
