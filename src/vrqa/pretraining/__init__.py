"""Pre-training the `fidelity` trunk."""
