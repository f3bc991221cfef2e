"""Integrals of functions that are given by their samples."""

from scipy import integrate

from tracejit.tracing.array.borrowing import borrow

borrow(integrate.trapezoid, integrate.cumulative_trapezoid, integrate.simpson, integrate.romb)
borrow(integrate.fixed_quad)
