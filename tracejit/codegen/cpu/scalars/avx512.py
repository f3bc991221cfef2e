"""AVX-512's instructions for exponents and small tables, at any number of lanes."""

from collections.abc import Callable, Sequence

import numpy as np

from tracejit.codegen.cpu.assembly import Register, element_type, literal, literals
from tracejit.codegen.cpu.lanes import assemble, shuffle
from tracejit.codegen.cpu.scalars.vector import Vector

_NARROWEST, _WIDEST = 16, 64  # bytes in a register
_CURRENT_ROUNDING = "i32 4"


def is_available(x: Vector) -> bool:
    return {"avx512f", "avx512vl", "fma"} <= x.features


def scale_by_power(x: Vector, exponent: Vector) -> Vector:
    """x * 2**floor(exponent), rounded once. An infinite exponent decides even against a NaN."""
    return _in_registers(lambda a, b: _masked("scalef", a, b.register, a.register), [x, exponent])


def exponent(x: Vector) -> Vector:
    """floor(log2(|x|)), as a float."""
    return _in_registers(lambda a: _masked("getexp", a, a.register), [x])


def mantissa(x: Vector) -> Vector:
    """In [1, 2). One for zeros and infinity, and NaN below zero."""
    return _in_registers(lambda a: _masked("getmant", a, "i32 12", a.register), [x])


def with_logarithm_limits(result: Vector, argument: Vector) -> Vector:
    """`result`, but -inf where `argument` is zero, inf where it is inf and NaN below zero."""
    # A digit for each class of argument: positive, negative, inf, -inf, one, zero and two NaNs.
    # The digit 0 keeps the result, 3 gives NaN, 4 gives -inf and 5 gives inf.
    answers = 0x03530400

    def fix(a: Vector, b: Vector) -> Vector:
        table = literal(answers, np.dtype(f"i{a.dtype.itemsize}"), a.lanes)
        return _masked("fixupimm", a, b.register, table, "i32 0")

    return _in_registers(fix, [result, argument])


def look_up(name: str, table: Sequence[float], key: Vector) -> Vector:
    """The entry that the lowest bits of the float `key` name. The table fills two registers."""
    block, dtype, half = key.block, key.dtype, len(table) // 2
    if key.lanes == 1:
        symbol = f"table.{name}.{element_type(dtype)}"
        block.module.definitions[symbol] = f"@{symbol} = private constant {literals(table, dtype)}"
        index = key.bits() & (len(table) - 1)
        address = block.assign(f"getelementptr {element_type(dtype)}, ptr @{symbol}, {index}")
        return key.compute(f"load {key.register.type}, ptr {address}")

    def permute(part: Vector) -> Vector:
        low, high = literals(table[:half], dtype), literals(table[half:], dtype)
        symbol = f"llvm.x86.avx512.vpermi2var.{_suffix(part)}"
        name = block.call(symbol, low.type, low, part.bits().register, high)
        return Vector(block, low._replace(name=name))

    return _in_registers(permute, [key], narrowest=_WIDEST)


def _suffix(x: Vector) -> str:
    return f"{x.pick({4: 'ps', 8: 'pd'})}.{8 * x.dtype.itemsize * x.lanes}"


def _masked(name: str, x: Vector, *others: Register | str) -> Vector:
    mask = [
        f"i{max(x.lanes, 8)} -1",
        *[_CURRENT_ROUNDING] * (x.dtype.itemsize * x.lanes == _WIDEST),
    ]
    symbol = f"llvm.x86.avx512.mask.{name}.{_suffix(x)}"
    result = x.block.call(symbol, x.register.type, x.register, *others, *mask)
    return Vector(x.block, x.register._replace(name=result))


def _in_registers(
    operation: Callable[..., Vector], operands: Sequence[Vector], narrowest: int = _NARROWEST
) -> Vector:
    """Pad or cut the operands to the size of a register, which the instructions insist on."""
    first = operands[0]
    lanes, size = first.lanes, first.dtype.itemsize
    if lanes * size > _WIDEST:
        low, high = (
            _in_registers(operation, [_shuffle(x, x, part) for x in operands], narrowest)
            for part in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return _shuffle(low, high, range(lanes))
    if lanes * size >= narrowest:
        return operation(*operands)
    result = operation(*[_padded(x, narrowest // size) for x in operands])
    return _shuffle(result, result, range(lanes))


def _padded(x: Vector, lanes: int) -> Vector:
    if x.lanes > 1:
        return _shuffle(x, x.like(0), [min(k, x.lanes) for k in range(lanes)])
    return Vector(x.block, assemble(x.block, [x.register], lanes))


def _shuffle(x: Vector, y: Vector, picks: Sequence[int]) -> Vector:
    return Vector(x.block, shuffle(x.block, x.register, y.register, picks))
