"""Manifests, splits and the cache."""
