"""Listing and drawing the plots of a version."""
