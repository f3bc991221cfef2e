"""The helpers that a printed module may hold, as text. It gets only those that it names.

Where Numba leaves a result undefined, as for a signed overflow, they give NumPy's on x86-64.
"""

import re

JIT = '@numba.njit(nogil=True, error_model="numpy")'

# One that starts with "@jit" is compiled.
_SOURCE = '''
@numba.extending.intrinsic
def fma(typing, x, y, z):
    """x * y + z, rounded once."""
    return x(x, x, x), lambda context, builder, signature, operands: builder.fma(*operands)


@jit
def maximum(x, y):
    return x if x > y or x != x else y


@jit
def minimum(x, y):
    return x if x < y or x != x else y


@jit
def wrapping_add(x, y):
    return np.int64(np.uint64(x) + np.uint64(y))


@jit
def wrapping_subtract(x, y):
    return np.int64(np.uint64(x) - np.uint64(y))


@jit
def wrapping_multiply(x, y):
    return np.int64(np.uint64(x) * np.uint64(y))


@jit
def magnitude(x):
    return np.uint64(0) - np.uint64(x) if x < 0 else np.uint64(x)


@jit
def truncate_divide(x, y):
    size = magnitude(x) // magnitude(y) if y else np.uint64(0)
    return np.int64(np.uint64(0) - size if (x < 0) != (y < 0) else size)


@jit
def truncated_remainder(x, y):
    size = magnitude(x) % magnitude(y) if y else np.uint64(0)
    return np.int64(np.uint64(0) - size if x < 0 else size)


@jit
def left_shift(x, distance):
    return np.uint64(x) << np.uint64(distance) if 0 <= distance < 64 else np.uint64(0)


@jit
def right_shift(x, distance):
    if 0 <= distance < 64:
        return np.int64(x >> distance)
    return -1 if x < 0 else 0


@jit
def bitwise_count(x):
    bits, count = magnitude(x), 0
    while bits:
        bits, count = bits & (bits - np.uint64(1)), count + 1
    return np.uint8(count)


@jit
def to_integer(x, bits):
    """What does not fit becomes the lowest integer."""
    return np.int64(x) if abs(x) < 2.0 ** (bits - 1) else -1 << (bits - 1)


@jit
def to_unsigned(x):
    if x >= 2.0**63:
        return np.uint64(to_integer(x - 2.0**63, 64)) ^ np.uint64(2**63)
    return np.uint64(to_integer(x, 64))


@jit
def two_sum(total, error, term):
    """Adds a term to a total, and what rounding took from it to the error."""
    new = total + term
    taken = new - total
    return new, error + ((total - (new - taken)) + (term - taken))


@jit
def corrected(total, error):
    return total + error if np.isfinite(error) else total


def viewed(array, shape):
    """The same memory with no unit axes. Complex numbers become a last axis of two."""
    flat = array.reshape(-1)
    return flat.view(flat.real.dtype).reshape(shape)


def restored(buffer, dtype, shape):
    return buffer.reshape(-1).view(dtype).reshape(shape)


def checked(argument, dtype, shape):
    """The loops have no bounds checks, so they may see only the shape that they were made for."""
    array = np.asarray(argument)
    if array.shape != shape:
        raise ValueError(f"this step takes an argument of shape {shape}, not {array.shape}")
    return np.require(array.astype(dtype, casting="safe", copy=False), requirements="CA")


def decoded(text, dtype, shape):
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).reshape(shape).copy()


def call(routine, inputs, outputs):
    with np.errstate(all="ignore"):
        results = routine(*[array.copy() for array in inputs])
    for array, result in zip(outputs, results, strict=True):
        array[...] = result


def unavailable(name):
    def routine(*inputs):
        raise NotImplementedError(f"this step calls {name}, which cannot be written as source")

    return routine


def fail(number, integers, floats):
    error, message, dtypes = CHECKS[number]
    details = []
    for k, dtype in enumerate(map(np.dtype, dtypes)):
        detail = {"c": floats, "f": floats.real}.get(dtype.kind, integers)[k]
        details.append(detail.astype(dtype))
    raise_error(number, error, message, details)


def raise_error(number, error, message, details):
    raise error(message.format(*[detail.item() for detail in details]))
'''

_HELPERS = {
    re.findall(r"^def (\w+)", text, re.MULTILINE)[0]: text.replace("@jit", JIT)
    for text in _SOURCE.strip().split("\n\n\n")
}


def names_called(code: str) -> set[str]:
    """Comments do not count, since they hold the user's text."""
    lines = (line for line in code.split("\n") if not line.lstrip().startswith("#"))
    return set(re.findall(r"(?<![\w.])(\w+)\(", "\n".join(lines)))


def helpers_for(code: str) -> list[str]:
    """The definitions that `code` needs."""
    needed, pending = set[str](), names_called(code) & _HELPERS.keys()
    while pending:
        needed.add(name := pending.pop())
        pending |= (names_called(_HELPERS[name]) & _HELPERS.keys()) - needed
    return [text for name, text in _HELPERS.items() if name in needed]
