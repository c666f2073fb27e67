"""Recording predictions and their outcomes, and judging versions by them."""
