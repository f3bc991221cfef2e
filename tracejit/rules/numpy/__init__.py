"""Composites for NumPy and `math`, a module for each family. All are imported at first use."""
