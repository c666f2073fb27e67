"""From a typed table to the numbers that a model sees: encoding, imputation and geometry."""
