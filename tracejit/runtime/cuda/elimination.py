"""LU factorisation of a stack of matrices, with its pivots left on the device."""

from __future__ import annotations

import importlib
import warnings
from typing import Any

import numpy as np

from tracejit.runtime.cuda.device import load_kernels

_THREADS = 128
_BATCHED_ELEMENTS = 1 << 16  # where CuPy's own solvers change from cuBLAS to cuSOLVER

# Each thread follows one row of the result back through the swaps, to find where it began.
_ORDER = f"""
typedef long long i64;
extern "C" __global__ void __launch_bounds__({_THREADS}, 1) order_rows(
    const int* pivots, i64* swaps, i64* order, i64 size, i64 n, i64 base) {{
  const i64 at = i64(blockIdx.x) * {_THREADS} + threadIdx.x;
  if (at >= size) return;
  i64 row = at % n;
  const int* own = pivots + (at - row);
  for (i64 k = n - 1; k >= 0; --k) {{
    const i64 other = own[k] - base;
    row = row == k ? other : row == other ? k : row;
  }}
  swaps[at] = pivots[at] - base;
  order[at] = row;
}}
"""


def eliminate(a: Any) -> tuple[Any, Any, Any]:
    """The results of `LU`, for a CuPy array that has elements."""
    cupy, n = importlib.import_module("cupy"), a.shape[-1]
    stack = a.reshape(-1, n, n)
    pivots = cupy.empty(stack.shape[:2], np.int32)
    is_batched = n * n <= _BATCHED_ELEMENTS * stack.shape[0]
    packed = (_together if is_batched else _in_turn)(cupy, stack, pivots)
    swaps, order = (cupy.empty(a.shape[:-1], np.int64) for _ in range(2))
    arguments = pivots, swaps, order, pivots.size, n, int(is_batched)  # cuBLAS counts from 1
    kernel = load_kernels(_ORDER, ["order_rows"])["order_rows"]
    kernel((-(-pivots.size // _THREADS),), (_THREADS,), arguments)
    return packed.reshape(a.shape), swaps, order


def _together(cupy: Any, stack: Any, pivots: Any) -> Any:
    """CuPy has no public function that gives the factors of a stack, so cuBLAS is called."""
    count, n, _ = stack.shape
    by_columns = stack.swapaxes(1, 2).copy()
    start, step = by_columns.data.ptr, n * n * stack.itemsize
    table = cupy.arange(start, start + count * step, step, dtype=np.uintp)
    info = cupy.empty((count,), np.int32)  # a zero pivot is the graph's to judge
    letter = "sdcz"["fdFD".index(stack.dtype.char)]
    factorise = getattr(cupy.cuda.cublas, f"{letter}getrfBatched")
    handle = cupy.cuda.device.get_cublas_handle()
    factorise(handle, n, table.data.ptr, n, pivots.data.ptr, info.data.ptr, count)
    return by_columns.swapaxes(1, 2)


def _in_turn(cupy: Any, stack: Any, pivots: Any) -> Any:
    factorise = importlib.import_module("cupyx.scipy.linalg").lu_factor
    packed = cupy.empty(stack.shape, stack.dtype)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of a zero pivot
        for k in range(stack.shape[0]):
            packed[k], pivots[k] = factorise(stack[k], check_finite=False)
    return packed
