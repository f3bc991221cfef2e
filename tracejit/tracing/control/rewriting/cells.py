"""The texts that may hold a function's source: its file, or the cells that IPython has timed.

`%%time` compiles its cell under a name that has no source, but the cell is in IPython's history.
"""

import linecache
import sys
from collections.abc import Iterator
from types import FunctionType

_TIMED = ("<timed exec>", "<timed eval>")


def possible_sources(function: FunctionType) -> Iterator[tuple[str, str]]:
    """Each is a name that `linecache` knows, and its text. The likeliest comes first."""
    file = function.__code__.co_filename
    yield file, "".join(linecache.getlines(file, function.__globals__))
    if file not in _TIMED or "IPython" not in sys.modules:
        return
    shell = sys.modules["IPython"].get_ipython()
    history = shell.history_manager.input_hist_raw if shell else []
    for number, cell in reversed(list(enumerate(history))):
        magic, _, body = cell.lstrip().partition("\n")
        if magic.split()[:1] == ["%%time"]:
            name, text = f"<%%time in cell {number}>", shell.transform_cell(body)
            linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
            yield name, text
