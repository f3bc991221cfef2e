"""Prints a program for a GPU as one translation unit of CUDA C++, which includes no header.

Reading order: `module` prints kernels, `declarations` their parameters, `nest` their loops,
`values` the expressions in them, and `scalars` single operations. `prelude.cuh` holds the functions
that the printed code calls.
"""
