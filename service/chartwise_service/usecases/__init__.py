"""What the service does, whichever route or protocol asks for it."""
