"""Training over a stream of sessions."""
