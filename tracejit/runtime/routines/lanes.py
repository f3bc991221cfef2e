"""Vectors for routines: a Numba type that holds a complex number of each of several problems."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import models
from numba.extending import intrinsic, lower_builtin, register_model, type_callable

_BITS = 256
_FUSED = {"flags": ["contract"]}


class Lanes(types.Type):
    """In memory, a vector of the real parts and then one of the imaginary parts."""

    def __init__(self, element: Any) -> None:
        self.element, self.count = element, _BITS // element.bitwidth
        super().__init__(f"Lanes({element})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.ArrayType(ir.VectorType(element, kind.count), 2))


def _define(function: Any, other: Any, formula: Any) -> None:
    """`formula` takes a builder, the parts of the lanes, and those of the other operand."""

    def lower(context: Any, builder: Any, signature: Any, xs: Any) -> Any:
        left = cgutils.unpack_tuple(builder, xs[0], 2)
        right = [xs[1]] if other is types.Float else cgutils.unpack_tuple(builder, xs[1], 2)
        if other is not Lanes:
            firsts = [builder.insert_element(left[0], x, cgutils.int32_t(0)) for x in right]
            right = [_shuffle(builder, x, x, [0] * x.type.count) for x in firsts]
        return cgutils.pack_array(builder, formula(builder, *left, *right))

    type_callable(function)(
        lambda _: lambda x, y: x if isinstance(x, Lanes) and isinstance(y, other) else None
    )
    lower_builtin(function, Lanes, other)(lower)


def _product(builder: Any, a: Any, b: Any, c: Any, d: Any) -> list[Any]:
    ac, bd, ad, bc = (builder.fmul(*pair, **_FUSED) for pair in ((a, c), (b, d), (a, d), (b, c)))
    return [builder.fsub(ac, bd, **_FUSED), builder.fadd(ad, bc, **_FUSED)]


_define(
    operator.add, Lanes, lambda to, a, b, c, d: [to.fadd(*x, **_FUSED) for x in ((a, c), (b, d))]
)
_define(
    operator.sub, Lanes, lambda to, a, b, c, d: [to.fsub(*x, **_FUSED) for x in ((a, c), (b, d))]
)
_define(operator.mul, types.Float, lambda to, a, b, c: [to.fmul(x, c, **_FUSED) for x in (a, b)])
_define(operator.mul, types.Complex, _product)


@intrinsic
def times_i(typing: Any, z: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, xs: Any) -> Any:
        real, imag = cgutils.unpack_tuple(builder, xs[0], 2)
        return cgutils.pack_array(builder, [builder.fneg(imag), real])

    return z(z), generate


@intrinsic
def lanes_at(typing: Any, pointer: Any) -> Any:
    """The first address from `pointer` on that is aligned for them, as a pointer to `Lanes`."""
    result = types.CPointer(Lanes(pointer.dtype.underlying_float))

    def generate(context: Any, builder: Any, _: Any, xs: Any) -> Any:
        word = cgutils.intp_t
        address = builder.and_(builder.add(builder.ptrtoint(xs[0], word), word(63)), word(-64))
        return builder.inttoptr(address, context.get_value_type(result))

    return result(pointer), generate


def _shuffle(builder: Any, x: Any, y: Any, picks: Any) -> Any:
    return builder.shuffle_vector(x, y, ir.VectorType(cgutils.int32_t, len(picks))(list(picks)))


def _mover(rearrange: Any, rows: int | None) -> Any:
    """`move(source, step, target, step)` of vectors. Steps are counted in complex numbers."""

    def move(typing: Any, source: Any, source_step: Any, target: Any, target_step: Any) -> Any:
        kind = Lanes(source.dtype.underlying_float)

        def generate(context: Any, builder: Any, _: Any, xs: Any) -> Any:
            pointer = context.get_value_type(kind).element.as_pointer()

            def places(start: Any, step: Any) -> list[Any]:
                offsets = [builder.mul(step, step.type(k)) for k in range(rows or kind.count)]
                return [builder.bitcast(builder.gep(start, [k]), pointer) for k in offsets]

            vectors = rearrange(builder, [builder.load(x, align=4) for x in places(*xs[:2])])
            for vector, place in zip(vectors, places(*xs[2:]), strict=True):
                builder.store(vector, place, align=4)
            return context.get_dummy_value()

        return types.void(source, types.int64, target, types.int64), generate

    return intrinsic(move)


def _deal(builder: Any, vectors: list[Any]) -> list[Any]:
    """The even elements of the vectors in a row, and then the odd ones."""
    count, pairs = vectors[0].type.count, list(zip(vectors[::2], vectors[1::2], strict=True))
    return [_shuffle(builder, *pair, range(k, 2 * count, 2)) for k in (0, 1) for pair in pairs]


def _weave(builder: Any, vectors: list[Any]) -> list[Any]:
    count = vectors[0].type.count
    picks = [k // 2 + k % 2 * count for k in range(2 * count)]
    return [
        _shuffle(builder, vectors[0], vectors[1], half) for half in (picks[:count], picks[count:])
    ]


def _transpose(builder: Any, vectors: list[Any]) -> list[Any]:
    for _ in range(len(vectors).bit_length() - 1):
        vectors = _deal(builder, vectors)
    return vectors


move_apart, move_together, move_transposed = (
    _mover(_deal, 2),
    _mover(_weave, 2),
    _mover(_transpose, None),
)
