"""Composites for SciPy, a module for each subpackage."""
