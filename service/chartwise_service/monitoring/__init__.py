"""Recording predictions and their outcomes, and evaluating versions by them."""
