"""Fourier transforms, iterative decompositions and special functions, by the C loops of ufuncs.

Calling the code that NumPy calls gives its bits, and so its signs and its order of eigenvectors.
These loops take their scratch space from `malloc`. Where a NumPy lacks one, there is no routine.
"""

import ctypes
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.ir import ArrayType
from tracejit.ops.fourier import Fourier
from tracejit.ops.linalg.eigen import Eig, Spectral
from tracejit.ops.linalg.singular import SVD
from tracejit.ops.ufuncs import SciPyUfunc
from tracejit.runtime.routines.native import (
    Pointer,
    address_in,
    address_of,
    at,
    call,
    capsule_pointer,
    matrix_count,
    pointer_to,
)
from tracejit.runtime.routines.routine import Routine
from tracejit.runtime.routines.sharing import Part, in_parts, shares

# From NumPy's C API: the place of PyUFunc_getfperr in its table, and the flag NPY_FPE_INVALID.
_TAKE_ERRORS, _INVALID = 28, 8
_SPECIAL_WORK = 300  # of one element of a special function, in multiplications
_ADDRESS = np.dtype(np.int64)


class _UFunc(ctypes.Structure):
    """The start of the C API's PyUFuncObject."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.POINTER(ctypes.c_int64)),
    )


def _find_loop(ufunc: Any, dtypes: Sequence[np.dtype[Any]]) -> tuple[int, int] | None:
    """The address of the loop for these inputs and outputs, and of the data that it takes."""
    listed = [entry.replace("->", "") for entry in getattr(ufunc, "types", ())]
    wanted = "".join(dtype.char for dtype in dtypes)
    if wanted not in listed:
        return None
    fields, index = _UFunc.from_address(id(ufunc)), listed.index(wanted)
    return fields.functions[index], fields.data[index] if fields.data else 0


def fourier(operation: Fourier, x: ArrayType) -> Routine | None:
    (out,), axis, real = operation.infer(x), operation.axis, np.finfo(x.dtype).dtype
    name = operation.kind
    if name == "rfft":
        name += "_n_odd" if operation.length % 2 else "_n_even"
    ufunc = getattr(getattr(np.fft, "_pocketfft_umath", None), name, None)
    if not (loop := _find_loop(ufunc, [x.dtype, real, out.dtype])):
        return None
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    along = [after * y.dtype.itemsize for y in (x, out)]
    outer = [y.shape[axis] * step for y, step in zip((x, out), along, strict=True)]
    # The loop takes one run of evenly spaced lines, and plans afresh for each: give it the longer.
    runs = [(before, *outer), (after, x.dtype.itemsize, out.dtype.itemsize)]
    repeats, (lines, x_step, out_step) = sorted(runs)
    factor = np.array([float(operation.length) ** -operation.power, 0], real).view(np.int64)[0]
    sizes, steps = (lines, x.shape[axis], out.shape[axis]), (x_step, 0, out_step, *along)
    settings = *loop, *repeats, int(factor), *sizes, *steps
    return Routine(address_of(_transform, _ADDRESS), settings, 3 * _ADDRESS.itemsize)


def _transform(arrays: Pointer, settings: Pointer, operands: Pointer) -> int:
    loop, data = settings[0], pointer_to(np.int8, settings[1])
    repeats, x_step, out_step = settings[2], settings[3], settings[4]
    factor, sizes, steps = at(settings, 5), at(settings, 6), at(settings, 9)
    for repeat in range(repeats):
        operands[0] = address_in(arrays[0]) + repeat * x_step
        operands[1] = address_in(factor)
        operands[2] = address_in(arrays[1]) + repeat * out_step
        call(loop, operands, sizes, steps, data)
    return 0


def scipy_ufunc(operation: SciPyUfunc, *inputs: ArrayType) -> Routine | None:
    arrays, size = [*inputs, *operation.infer(*inputs)], inputs[0].size
    if not (loop := _find_loop(operation.ufunc, [x.dtype for x in arrays])):
        return None
    address, steps = address_of(_apply, _ADDRESS), [x.dtype.itemsize for x in arrays]
    parts = []
    for start, stop in shares(size, size * _SPECIAL_WORK):
        settings = *loop, len(arrays), stop - start, *steps
        routine = Routine(address, settings, len(arrays) * _ADDRESS.itemsize)
        parts.append(Part(routine, [start * step for step in steps]))
    return in_parts(parts)


def _apply(arrays: Pointer, settings: Pointer, operands: Pointer) -> int:
    for k in range(settings[2]):  # the loop moves the pointers that it is given
        operands[k] = address_in(arrays[k])
    call(settings[0], operands, at(settings, 3), at(settings, 4), pointer_to(np.int8, settings[1]))
    return 0


def eig(operation: Eig, a: ArrayType) -> Routine | None:
    return decomposition("eig" if operation.vectors else "eigvals", operation, a)


def svd(operation: SVD, a: ArrayType) -> Routine | None:
    name = {"values": "svd", "reduced": "svd_s", "full": "svd_f"}[operation.mode]
    return decomposition(name, operation, a)


def decomposition(name: str, operation: Spectral, a: ArrayType) -> Routine | None:
    """The routine that runs the loop of `np.linalg`'s ufunc `name`."""
    ufunc: Any = getattr(getattr(np.linalg, "_umath_linalg", None), name, None)
    operands = [a, *operation.parts(a)]
    if not (loop := _find_loop(ufunc, [x.dtype for x in operands])):
        return None
    cores = [x.shape[len(a.shape) - 2 :] for x in operands]
    lengths = dict(zip(re.findall(r"\w+", ufunc.signature), sum(cores, ()), strict=True))
    strides = [
        [math.prod(core[k:]) * x.dtype.itemsize for k in range(len(core) + 1)]
        for x, core in zip(operands, cores, strict=True)
    ]
    sizes = matrix_count(a), *lengths.values()
    steps = *(own[0] for own in strides), *(step for own in strides for step in own[1:])
    table = capsule_pointer(np._core._multiarray_umath._UFUNC_API)  # type: ignore[attr-defined]
    take_errors = ctypes.cast(table, ctypes.POINTER(ctypes.c_int64))[_TAKE_ERRORS]
    settings = *loop, take_errors, len(operands), len(sizes), *sizes, *steps
    return Routine(address_of(_decompose, _ADDRESS), settings, len(operands) * _ADDRESS.itemsize)


def _decompose(arrays: Pointer, settings: Pointer, operands: Pointer) -> int:
    loop, data, take_errors = settings[0], pointer_to(np.int8, settings[1]), settings[2]
    count, sizes, steps = settings[3], at(settings, 5), at(settings, 5 + settings[4])
    for k in range(count):  # the loop moves the pointers that it is given
        operands[k] = address_in(arrays[k])
    call(take_errors)
    call(loop, operands, sizes, steps, data)
    # It reports a failure to converge by raising the floating-point flag for an invalid operation.
    pointer_to(np.int8, arrays[count])[0] = call(take_errors) & _INVALID == 0
    return 0
