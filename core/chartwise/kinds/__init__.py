"""The shape that every kind of model has, the list of kinds, and pipelines."""
