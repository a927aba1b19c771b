"""Geometry on the sphere, in one coordinate convention."""
