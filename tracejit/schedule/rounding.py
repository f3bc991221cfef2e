"""Rounding of counts and sizes."""


def pieces(count: int, size: int) -> int:
    """How many pieces of `size` it takes to cover `count`."""
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def power_above(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


def power_below(count: int) -> int:
    """The greatest power of two that is at most `count`, which is positive."""
    return 1 << (count.bit_length() - 1)
