"""Backing up, restoring and verifying what the service has stored."""
