"""Training on one set of items."""
