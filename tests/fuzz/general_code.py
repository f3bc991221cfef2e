"""Makes a function's first call run general code, as if other lengths had come before it.

So any program, at its own sizes, tests the code that new lengths share.
"""

from unittest import mock

from tracejit.dispatch import families

_start = families._Family.__init__


def _after_other_lengths(family, first, *others):
    """By turns, all lengths move together, or each by itself along with the other numbers."""
    if sum(first.lengths) % 2:
        earlier = first._replace(lengths=[n + 3 for n in first.lengths])
    else:
        earlier = first._replace(
            lengths=[n * n + 7 for n in first.lengths],
            integers=[n if abs(n) < 2 else n * n + 7 for n in first.integers],
            items=[item[1:] for item in first.items],
        )
    _start(family, earlier, *others)


def use_general_code():
    mock.patch.object(families._Family, "__init__", _after_other_lengths).start()
