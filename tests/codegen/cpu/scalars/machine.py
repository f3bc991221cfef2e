"""Compiles one scalar function into a loop over arrays, for this machine or a lesser one."""

import ctypes
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
import pytest

from tracejit.codegen.cpu.assembly import CodeSection, Module, Register, vector_type
from tracejit.codegen.cpu.scalars import emit_conversion, emit_function

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
BYTE = np.dtype(np.uint8)
WIDEST = 64


class Machine(NamedTuple):
    cpu: str
    features: frozenset[str]
    vector_bytes: int


_PRESENT = frozenset(name for name, has in llvm.get_host_cpu_features().items() if has)
HOST = Machine(llvm.get_host_cpu_name(), _PRESENT, 64 if "avx512f" in _PRESENT else 32)
AVX2 = Machine("x86-64-v3", frozenset({"avx", "avx2", "fma"}), 32)
NO_FMA = Machine("x86-64-v2", frozenset({"sse4.1", "sse4.2"}), 16)
MACHINES = [
    pytest.param(
        machine,
        id=name,
        marks=pytest.mark.skipif(not machine.features <= _PRESENT, reason=f"cannot run {name}"),
    )
    for name, machine in {"host": HOST, "avx2": AVX2, "no_fma": NO_FMA}.items()
]


def loop_module(function, dtypes, lanes, features):
    """`function` is a name, or a dtype to convert to. Gives the assembly and the result's dtype."""
    module = Module(features)
    block = CodeSection(module)
    block.label("entry")
    block.add("br label %loop")
    block.label("loop")
    block.add("%index = phi i64 [0, %entry], [%next, %loop]")

    def address(pointer, dtype):
        return block.assign(f"getelementptr {vector_type(dtype, 1)}, ptr {pointer}, i64 %index")

    operands = []
    for k, dtype in enumerate(dtypes):
        stored = BYTE if dtype.kind == "b" else dtype
        load = f"load {vector_type(stored, lanes)}, ptr {address(f'%in{k}', stored)}, align 1"
        operands.append(emit_conversion(block, block.compute(load, stored, lanes), dtype))
    if isinstance(function, str):
        result: Register = emit_function(block, function, operands)
    else:
        result = emit_conversion(block, operands[0], function)
    stored = emit_conversion(block, result, BYTE) if result.dtype.kind == "b" else result
    block.add(f"store {stored}, ptr {address('%out', stored.dtype)}, align 1")
    block.add(f"%next = add i64 %index, {lanes}")
    block.add("%more = icmp ult i64 %next, %count")
    block.add("br i1 %more, label %loop, label %done")
    block.label("done")
    block.add("ret void")
    pointers = ", ".join(f"ptr %in{k}" for k in range(len(dtypes)))
    module.define("run", f"void @run(i64 %count, ptr %out, {pointers})", block)
    return str(module), result.dtype


def optimised(text, target):
    module = llvm.parse_assembly(text)
    module.triple = target.triple
    module.verify()
    passes = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(module, passes)
    return module


def target_of(machine):
    features = ",".join(f"+{name}" for name in sorted(machine.features))
    return llvm.Target.from_default_triple().create_target_machine(machine.cpu, features, jit=True)


def run(function, *arrays, machine=HOST, lanes=None):
    """Apply `function` to 1-d arrays of one length, by default at the machine's own width."""
    lanes = lanes or machine.vector_bytes // arrays[-1].itemsize
    text, dtype = loop_module(function, [x.dtype for x in arrays], lanes, machine.features)
    target = target_of(machine)
    engine = llvm.create_mcjit_compiler(optimised(text, target), target)
    engine.finalize_object()
    count = len(arrays[0])
    buffers = [np.empty(count + WIDEST, dtype), *[np.pad(x, (0, WIDEST)) for x in arrays]]
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(buffers))
    signature(engine.get_function_address("run"))(count, *[x.ctypes.data for x in buffers])
    return buffers[0][:count]


def awkward(dtype):
    """The values at which functions have their special cases."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind != "f":
        info = np.iinfo(dtype)
        near = [0, 1, 2, 3, 6, 7, 8, 15, 31, 32, 63, 64, 65, 100, info.max - 1, info.max]
        return np.array([*near, *[-n for n in near if info.min], info.min], dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 1e-20, 0.1, 0.5, 1 - info.epsneg]
    sizes += [1, 1 + info.eps, 1.5, 2, 2.5, 3, 10, 100, 1e4, 1e9, 1e20, info.max, np.inf]
    return np.array([*sizes, *np.negative(sizes), np.nan], dtype)


def combinations(*columns):
    return [grid.ravel() for grid in np.meshgrid(*columns)]


def ulps(actual, expected):
    """Errors in units of the last place. A wrong NaN, infinity or sign of zero is infinite."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        nearest = expected.astype(actual.dtype)
        unit = np.spacing(np.minimum(np.abs(nearest), info.max / 1.5))
        error = np.abs(actual.astype(expected.dtype) - expected) / unit
    same = np.where(np.isnan(nearest), np.isnan(actual), actual == nearest)
    error = np.where(np.isfinite(nearest) & np.isfinite(actual), error, np.where(same, 0, np.inf))
    return np.where((expected == 0) & (np.signbit(actual) != np.signbit(expected)), np.inf, error)
