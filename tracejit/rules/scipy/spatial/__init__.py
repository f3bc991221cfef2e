"""Composites for `scipy.spatial`: distances, and rotations on top of `quaternions`."""

from tracejit.rules.scipy.spatial import distances, rotations

__all__ = ["distances", "rotations"]
