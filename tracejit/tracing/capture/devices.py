"""What the inputs of a call on a GPU must satisfy: one device, and no write to shared memory."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any

from tracejit.ir import Value
from tracejit.ops.devices import is_device_type
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.refusal import refuse

if TYPE_CHECKING:
    from tracejit.tracing.capture.inputs import Input


def require_one_place(arrays: Sequence[Input], on_host: Sequence[Input]) -> None:
    """`arrays` are CuPy's, and `on_host` those of NumPy's that the code uses as they are."""
    for other in on_host if arrays else ():
        raise TypeError(
            f"`{arrays[0].place.label}` is a CuPy array and `{other.place.label}` is a NumPy "
            "array. Move one of them, with cupy.asarray or cupy.asnumpy."
        )
    for other in arrays:
        first, second = (item.original.data.device_id for item in (arrays[0], other))
        if first != second:
            raise ValueError(
                f"`{arrays[0].place.label}` is on GPU {first} and `{other.place.label}` is on GPU "
                f"{second}. Move one of them: `with cupy.cuda.Device({first}): x = x.copy()`."
            )


def require_separate(capture: Capture, written: Sequence[Input], others: Sequence[Input]) -> None:
    """Guard that no CuPy array that is written shares memory with another."""
    groups = [[x for x in group if is_device_type(type(x.original))] for group in (written, others)]
    if not _are_separate(*[[item.original for item in group] for group in groups]):
        refuse(
            "writes into a CuPy array that may share memory with another that it uses",
            "Pass a copy of one of them.",
        )
    codes = [f"[{', '.join(item.place.code for item in group)}]" for group in groups]
    capture.script.require(capture.script.call(_are_separate, *codes))


def _are_separate(written: Sequence[Any], others: Sequence[Any]) -> bool:
    """By address, since `cupy.may_share_memory` misses views that were imported separately."""
    spans = [_span(x) for x in (*written, *others)]
    return not any(
        max(start, other_start) < min(stop, other_stop)
        for k, (start, stop) in enumerate(spans[: len(written)])
        for other_start, other_stop in spans[k + 1 :]
    )


def _span(x: Any) -> tuple[int, int]:
    start = stop = x.data.ptr
    for n, stride in zip(x.shape, x.strides, strict=True):
        start, stop = start + min(0, (n - 1) * stride), stop + max(0, (n - 1) * stride)
    return (start, stop + x.itemsize) if x.size else (0, 0)


def origins(value: Value, ends: Container[Value] = ()) -> set[Value]:
    """The inputs that a value was computed from, and the `ends`, which are not looked behind."""
    found, seen, pending = set(), {value}, [value]
    while pending:
        if (each := pending.pop()).node is None or each in ends:
            found.add(each)
        else:
            pending += (new := set(each.node.inputs) - seen)
            seen |= new
    return found
