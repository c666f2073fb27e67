"""Typed tables, their schemas, outcomes and folds."""
