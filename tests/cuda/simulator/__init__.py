"""Runs the CUDA back end with no GPU. It is a test tool, and never a back end.

`stand_in`, with `memory` and `modules`, takes CuPy's place and enforces its contracts. Its kernels
run in `executor`, which builds the unchanged source with g++ against `cuda.h` and `machine.cpp`.
`nvrtc` is NVIDIA's real compiler. Nothing here models a GPU's timing, its maths library's rounding,
or cuBLAS and its kin.
"""
