"""The real objects, taken apart into labels and arrays and put together again.

| Kind | Coordinates | Header | Arrays |
|---|---|---|---|
| Series | Its index | Its name | One |
| DataFrame | Its index | Its `columns` | One for each column |
| DataArray | Its `coords` | Dimensions, name and attributes | One |
| Dataset | Its `coords` | The same for each variable | One for each variable |
| Index, nullable array, masked array | None | Its name, nothing, its fill value | One |
"""

import enum
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

PACKAGES = frozenset({"pandas", "xarray"})


class Kind(enum.Enum):
    SERIES = "Series"
    FRAME = "DataFrame"
    INDEX = "Index"
    NULLABLE = "BaseMaskedArray"
    DATA_ARRAY = "DataArray"
    DATASET = "Dataset"
    MASKED = "MaskedArray"
    OTHER = ""


TABLES = Kind.SERIES, Kind.FRAME
GRIDS = Kind.DATA_ARRAY, Kind.DATASET
VECTORS = Kind.INDEX, Kind.NULLABLE


def pandas() -> Any:
    return sys.modules["pandas"]


def xarray() -> Any:
    return sys.modules["xarray"]


def package(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def is_theirs(cls: type) -> bool:
    """Whether a class is, or extends, one of pandas or xarray."""
    return "pandas" in sys.modules and any(package(base) in PACKAGES for base in cls.__mro__)


def kind_of(real: Any) -> Kind:
    return _kind_of_class(type(real))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _kind_of_class(cls: type) -> Kind:
    if cls is np.ma.MaskedArray:
        return Kind.MASKED
    names = {base.__name__ for base in cls.__mro__} if package(cls) in PACKAGES else set()
    return next((kind for kind in Kind if kind.value in names), Kind.OTHER)


def class_of(kind: Kind) -> Any:
    if kind is Kind.MASKED:
        return np.ma.MaskedArray
    if kind is Kind.NULLABLE:
        return pandas().arrays.FloatingArray
    return getattr(xarray() if kind in GRIDS else pandas(), kind.value)


def is_recent_pandas() -> bool:
    """From version 3, a write never shows in another object, and nullable floats hold no NaN."""
    return int(pandas().__version__.partition(".")[0]) >= 3


def copies_on_write(kind: Kind) -> bool:
    if kind not in (*TABLES, Kind.INDEX):
        return False
    return is_recent_pandas() or pandas().get_option("mode.copy_on_write") is True


def coordinates_of(real: Any) -> Any:
    kind = kind_of(real)
    return real.index if kind in TABLES else real.coords if kind in GRIDS else None


def header_of(real: Any) -> Any:
    match kind_of(real):
        case Kind.SERIES | Kind.INDEX:
            return real.name
        case Kind.FRAME:
            return real.columns
        case Kind.DATA_ARRAY:
            return real.dims, real.name, real.attrs
        case Kind.DATASET:
            variables = real.variables
            return [(variables[x].dims, x, variables[x].attrs) for x in real.data_vars], real.attrs
        case Kind.MASKED:
            return real._fill_value, real.hardmask
    return None


def count_of(kind: Kind, header: Any) -> int:
    return len(header) if kind is Kind.FRAME else len(header[0]) if kind is Kind.DATASET else 1


def array_of(real: Any, position: int) -> Any:
    """With no copy, and by way of no Series, which would cost a warm call 20 microseconds."""
    match kind_of(real):
        case Kind.FRAME:
            return real._get_column_array(position)
        case Kind.SERIES | Kind.INDEX:
            return real._values
        case Kind.DATA_ARRAY:
            return real.values
        case Kind.DATASET:
            return real.variables[list(real.data_vars)[position]].values
    return real


def reader(kind: Kind) -> Any:
    """`array_of` for one kind."""
    return class_of(kind)._get_column_array if kind is Kind.FRAME else array_of


def arrays_of(real: Any) -> list[Any]:
    count = count_of(kind_of(real), header_of(real))
    return [array_of(real, position) for position in range(count)]


def build(kind: Kind, coordinates: Any, header: Any, arrays: Any) -> Any:
    """It shares the memory of `arrays`, which for a DataFrame may be one matrix."""
    cls = class_of(kind)
    match kind:
        case Kind.SERIES:
            return cls(arrays[0], coordinates, arrays[0].dtype, header, copy=False)
        case Kind.FRAME if isinstance(arrays, np.ndarray):
            return cls(arrays, coordinates, header, copy=False)
        case Kind.FRAME:
            columns = [pandas().Series(x, dtype=x.dtype, copy=False) for x in arrays]
            rows = pandas().RangeIndex(len(coordinates))
            frame = cls(dict(enumerate(columns)), rows, copy=False)
            frame.index, frame.columns = coordinates, header
            return frame
        case Kind.INDEX:
            return cls(arrays[0], name=header)
        case Kind.DATA_ARRAY:
            return cls(arrays[0], coordinates, *header)
        case Kind.DATASET:
            pairs = zip(header[0], arrays, strict=True)
            variables = {name: (dims, x, attrs) for (dims, name, attrs), x in pairs}
            return cls(variables, coordinates, header[1])
        case Kind.MASKED:
            return cls(arrays[0], fill_value=header[0], hard_mask=header[1])
    return arrays[0]


def is_nullable(array: Any) -> bool:
    """Whether it keeps a mask beside its numbers."""
    return kind_of(array) in (Kind.NULLABLE, Kind.MASKED)


def numbers_in(array: Any) -> Any:
    return array._data if is_nullable(array) else array


def mask_of(array: Any) -> Any:
    return np.ma.getmaskarray(array) if isinstance(array, np.ndarray) else array._mask


def with_mask(kind: Kind, numbers: Any, mask: Any) -> Any:
    if kind is Kind.MASKED:
        return np.ma.MaskedArray(numbers, mask)
    name = {"b": "BooleanArray", "f": "FloatingArray"}.get(numbers.dtype.kind, "IntegerArray")
    return getattr(pandas().arrays, name)(numbers, mask)


def memory_of(real: Any) -> Sequence[Any]:
    """The NumPy arrays in which an object or one of its arrays keeps its elements."""
    if is_nullable(real):
        return [np.asarray(real._data), np.asarray(real._mask)]
    if kind_of(real) is not Kind.OTHER:
        return [part for array in arrays_of(real) for part in memory_of(array)]
    inner = getattr(real, "_ndarray", real)
    return [inner] if isinstance(inner, np.ndarray) else []
