"""How routines are written: Python functions on raw pointers, which Numba compiles to C functions.

They use scalars and plain loops, since each array expression would add tenths of a second to a
first call. Sizes, and the addresses of BLAS and LAPACK functions, arrive in `settings`, so one
compilation serves every shape.

Fortran reads a C-ordered matrix as its transpose: a lower triangle is an upper one, and the
factors of a product change places.

SciPy may be built with LAPACK's integers of 32 or of 64 bits, and a routine must serve both. So
each integer that LAPACK reads or writes is given 8 bytes.
"""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tracejit.ir import ArrayType
from tracejit.runtime.numba_cache import c_address

Pointer = Any
Body = Callable[[Pointer, Pointer, Pointer], int]

# Fortran's options, as the codes of their letters.
LEFT, RIGHT, LOWER, UPPER, PLAIN, TRANSPOSE, ADJOINT = map(ord, "LRLUNTC")
UNIT, NON_UNIT = map(ord, "UN")

_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_COMPLEX_NAMES = {"symm": "hemm", "orgqr": "ungqr", "syevr": "heevr"}


@functools.cache
def address_of(body: Body, dtype: np.dtype[Any]) -> int:
    """The C function for `body`, in which the arrays and the workspace point to `dtype`."""
    pointer = types.CPointer(numba.from_dtype(dtype))
    signature = types.int64(types.CPointer(pointer), types.CPointer(types.int64), pointer)
    return c_address(body, signature, error_model="numpy", fastmath={"contract"}, _nrt=False)


def capsule_pointer(capsule: object) -> int:
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def fortran_address(name: str, dtype: np.dtype[Any]) -> int:
    """SciPy's BLAS or LAPACK function for `dtype`, by the name of the real one less its prefix."""
    from scipy.linalg import cython_blas, cython_lapack

    name = _PREFIXES[dtype.name] + (_COMPLEX_NAMES.get(name, name) if dtype.kind == "c" else name)
    return capsule_pointer(cython_blas.__pyx_capi__.get(name) or cython_lapack.__pyx_capi__[name])


def matrix_count(a: ArrayType) -> int:
    return math.prod(a.shape[:-2])


@intrinsic
def at(typing: Any, pointer: Any, offset: Any) -> Any:
    """`pointer + offset`, counted in elements."""
    return pointer(pointer, types.int64), lambda _, builder, __, xs: builder.gep(xs[0], xs[1:])


@intrinsic
def pointer_to(typing: Any, kind: Any, pointer: Any) -> Any:
    """The same address, given as a pointer or an integer, seen as one of `kind` (`np.int64`)."""
    result = types.CPointer(kind.instance_type)

    def generate(context: Any, builder: Any, _: Any, xs: Any) -> Any:
        convert = builder.inttoptr if isinstance(pointer, types.Integer) else builder.bitcast
        return convert(xs[1], context.get_value_type(result))

    return result(kind, pointer), generate


@intrinsic
def pointer_like(typing: Any, model: Any, pointer: Any) -> Any:
    """The same address, as a pointer of the type of `model`."""
    return model(model, pointer), lambda _, builder, __, xs: builder.bitcast(xs[1], xs[0].type)


@intrinsic
def address_in(typing: Any, pointer: Any) -> Any:
    """A pointer as an integer."""
    return types.int64(pointer), lambda _, builder, __, xs: builder.ptrtoint(xs[0], ir.IntType(64))


@intrinsic
def element(typing: Any, pointer: Any, number: Any) -> Any:
    """`number` in the type that `pointer` points to."""
    return pointer.dtype(pointer, pointer.dtype), lambda _, __, ___, xs: xs[1]


@intrinsic
def call(typing: Any, address: Any, *arguments: Any) -> Any:
    """Call a C function, passing scalars by reference as Fortran does. Gives the `int` it returns.

    On a little-endian machine a 64-bit integer also reads as a 32-bit one and as a letter.
    """
    packed = types.StarArgTuple.from_types([types.unliteral(x) for x in arguments])

    def generate(context: Any, builder: Any, _: Any, xs: Any) -> Any:
        pointers = [
            x if isinstance(kind, types.CPointer) else cgutils.alloca_once_value(builder, x)
            for kind, x in zip(packed, cgutils.unpack_tuple(builder, xs[1]), strict=True)
        ]
        function = ir.FunctionType(ir.IntType(32), [pointer.type for pointer in pointers])
        return builder.call(builder.inttoptr(xs[0], function.as_pointer()), pointers)

    return types.int32(types.int64, packed), generate


@intrinsic
def copy_transposed(typing: Any, source: Any, target: Any, rows: Any, columns: Any) -> Any:
    """Write the transpose of the C-ordered matrix `source` to `target`."""

    def generate(context: Any, builder: Any, _: Any, xs: Any) -> Any:
        source, target, rows, columns = xs
        with cgutils.for_range(builder, rows) as i, cgutils.for_range(builder, columns) as j:
            read = builder.add(builder.mul(i.index, columns), j.index)
            written = builder.add(builder.mul(j.index, rows), i.index)
            builder.store(builder.load(builder.gep(source, [read])), builder.gep(target, [written]))
        return context.get_dummy_value()

    return types.void(source, target, types.int64, types.int64), generate
