"""Passes for the loops that stay scalar: real branches, and array elements in registers.

They run after vectorisation, which wants neither. `branches` builds on `assumptions`.
"""
