"""Scoring files with a trained model. Nothing here imports Lightning."""
