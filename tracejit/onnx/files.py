"""Reads a model's file and its external data, and turns its tensors into arrays.

Whatever is wrong with the contents raises `Damaged`. Only files in the model's folder are read.
"""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, NodeProto, SparseTensorProto, TensorProto, helper, numpy_helper

from tracejit.ops.primitive import Array

_SUPPORTED = (
    "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT DOUBLE COMPLEX64 COMPLEX128"
)
DTYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(helper.tensor_dtype_to_np_dtype(code))
    for code in map(TensorProto.DataType.Value, _SUPPORTED.split())
}
# They are held in float32. Each has its digits, its least normal exponent and its largest number.
HALVES: dict[int, tuple[int, int, float]] = {
    TensorProto.FLOAT16: (11, -13, 65504.0),
    TensorProto.BFLOAT16: (8, -125, (2 - 2**-7) * 2.0**127),
}
DTYPES.update(dict.fromkeys(HALVES, np.dtype(np.float32)))

# Types for stored weights only: the bits of an element, and the dtype that it is widened to.
NARROW: dict[int, tuple[int, np.dtype[Any]]] = {
    code: (int(match[2]), np.dtype({"FLOAT": "f4", "INT": "i1", "UINT": "u1"}[match[1]]))
    for name, code in TensorProto.DataType.items()
    if code not in DTYPES and (match := re.match(r"(FLOAT|U?INT)([248])(E|$)", name))
}


class Damaged(ValueError):
    """The text continues "model.onnx is not a valid ONNX model: ..."."""


def dtype_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def read_model(path: Path) -> ModelProto:
    """The model, without its external data."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise Damaged("it is cut short, or is a file of another kind") from error
    if not model.HasField("graph") or not model.graph.output:
        raise Damaged("it holds no graph with an output")
    if not model.opset_import:
        raise Damaged("it names no opset, so it may be cut short")
    if any(map(_has_garbled_name, parts_of(model))):
        raise Damaged("it has a name that is not text")
    return model


def parts_of(message: Message) -> Iterator[Any]:
    """A message and all the messages in it."""
    yield message
    if not isinstance(message, TensorProto):  # listing its fields would copy its data
        for field, content in message.ListFields():
            if field.message_type is not None:
                for item in [content] if isinstance(content, Message) else content:
                    yield from parts_of(item)


def _has_garbled_name(part: Message) -> bool:
    """The parser gives bytes for a string that is not UTF-8."""
    names = [getattr(part, field, "") for field in ("name", "op_type", "domain", "dim_param")]
    if isinstance(part, NodeProto):
        names += [*part.input, *part.output]
    return any(isinstance(name, bytes) for name in names)


def to_array(tensor: TensorProto | SparseTensorProto, folder: Path) -> Array:
    """A new, writable array."""
    is_sparse = isinstance(tensor, SparseTensorProto)
    name = tensor.values.name if is_sparse else tensor.name
    if min(tensor.dims, default=0) < 0:
        raise Damaged(f"the tensor {name!r} has the shape {tuple(tensor.dims)}")
    try:
        if is_sparse:
            return _dense(tensor, folder)
        if tensor.data_location == TensorProto.EXTERNAL:
            return _external(tensor, folder)
        return _widened(tensor)
    except Damaged:
        raise
    except (ValueError, TypeError, IndexError) as error:
        raise Damaged(f"the data of the tensor {name!r} do not fit it ({error})") from error


def _widened(tensor: TensorProto) -> Array:
    code = tensor.data_type
    return numpy_helper.to_array(tensor).astype(DTYPES[code] if code in DTYPES else NARROW[code][1])


def _dense(sparse: SparseTensorProto, folder: Path) -> Array:
    values, indices = to_array(sparse.values, folder), to_array(sparse.indices, folder)
    shape = tuple(sparse.dims)
    if indices.ndim == 2:
        indices = np.ravel_multi_index(tuple(indices.T), shape)
    if indices.shape != values.shape or (indices < 0).any():
        raise ValueError("each value needs one index")
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[indices] = values
    return dense


def _external(tensor: TensorProto, folder: Path) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, shape = entries.get("location", ""), tuple(tensor.dims)
    subject = f"the tensor {tensor.name!r} is stored in {location!r}"
    file = Path(os.path.realpath(folder / location))  # `resolve` raises for a loop of links
    if not file.is_relative_to(folder.resolve()):
        raise Damaged(f"{subject}, which leads outside the model's folder")
    if not os.path.isfile(file):
        raise FileNotFoundError(f"{subject}, but there is no such file in {folder}")
    code, count = tensor.data_type, math.prod(shape)
    bits = (
        NARROW[code][0] if code in NARROW else 16 if code in HALVES else 8 * DTYPES[code].itemsize
    )
    offset, size = int(entries.get("offset", 0)), -(-count * bits // 8)
    if offset < 0 or int(entries.get("length", size)) != size:
        raise Damaged(f"{subject} with an offset or a length that does not fit its shape {shape}")
    if file.stat().st_size < offset + size:
        raise Damaged(f"{subject}, which is cut short")
    if code in NARROW or code in HALVES:
        raw = np.fromfile(file, np.uint8, size, offset=offset).tobytes()
        return _widened(TensorProto(dims=shape, data_type=code, raw_data=raw))
    dtype = DTYPES[code]
    stored = np.fromfile(file, dtype.newbyteorder("<"), count, offset=offset)
    return stored.astype(dtype, copy=False).reshape(shape)
