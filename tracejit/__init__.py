"""Compiled gradients of ordinary NumPy code."""
