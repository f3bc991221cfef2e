"""An exception on its way out of a trace: it holds no tracer, and names no class of tracejit's.

Python words many errors with the name of an operand's class. Where the real operand would have been
rejected too, its name is put in. Any other such error is the stand-in's fault, and is a refusal.
"""

import re
import traceback
from types import FrameType
from typing import Any, NoReturn

from tracejit.errors import TraceError
from tracejit.ir import Source
from tracejit.ops.sites import at_line
from tracejit.tracing.array import Tracer, registry
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.state import Trace
from tracejit.tracing.core.user_code import PrivateGlobals
from tracejit.tracing.libraries.proxies import original_of

_STAND_IN = re.compile(
    r"\b(?:tracejit\.(?:\w+\.)+)?"  # some of Python's messages give the class's module too
    r"((?:Array|Masked|Number|Scalar)Tracer|TracedList|Captured[A-Z]\w+|\w*Foreign\w*)\b"
)
_USUAL = {"Array": "numpy.ndarray", "Masked": "numpy.ndarray", "Scalar": "numpy.float64"}
_USUAL |= {"Number": "float", "CapturedList": "list", "CapturedDict": "dict", "CapturedSet": "set"}
_USUAL["TracedList"] = "list"
# Python's words for a missing protocol. A stand-in has those of the real thing.
_OF_THE_REAL_TOO = re.compile(
    "is not (callable|subscriptable|iterable|reversible|an iterator)|has no (len|attribute)"
    "|unhashable|item (assignment|deletion)|only concatenate|expected str|bad operand|__round__"
    r"|must be (a mapping|an iterable|str)|(operand type.*|between instances of)( '\w+'( and)?)+$"
)


def prepare_to_leave(trace: Trace, error: BaseException) -> None:
    if isinstance(error, AssertionError | NotImplementedError) and _is_ours(error):
        _refuse(error, "does something that tracejit cannot trace")
    if type(error) in (TypeError, AttributeError) and _STAND_IN.search(text := str(error)):
        frames = _users_frames(error)
        held = [*frames[-1][0].f_locals.values()] if frames else []
        reworded = _STAND_IN.sub(lambda found: _real_name(found[1], held), text)
        error.args = (reworded,)
        if not _OF_THE_REAL_TOO.search(text):
            _refuse(error, f"passes a traced value to code that needs a real one: {reworded}")
    _revealed(trace, error, set())


def _refuse(error: BaseException, cause: str) -> NoReturn:
    frames = _users_frames(error)
    source = Source(frames[-1][0].f_code.co_filename, frames[-1][1]) if frames else None
    refusal = TraceError(at_line(cause, "Do that part outside the compiled function.", source))
    raise refusal.with_traceback(error.__traceback__) from (error if _is_ours(error) else None)


def _users_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    entries = traceback.walk_tb(error.__traceback__)
    return [entry for entry in entries if isinstance(entry[0].f_globals, PrivateGlobals)]


def _is_ours(error: BaseException) -> bool:
    """Whether tracejit raised it. What the registry raises is the library's own error."""
    entries = [*traceback.walk_tb(error.__traceback__)]
    module = str(entries[-1][0].f_globals.get("__name__")) if entries else ""
    is_deliberate = module == registry.__name__ or module.startswith("tracejit.onnx")
    return module.startswith("tracejit.") and not is_deliberate


def _real_name(name: str, held: list[Any]) -> str:
    """That of what the frame's variables of this class stand for, if they agree."""
    kinds = {original_of(x).__class__ for x in held if type(x).__name__ == name}
    if len(kinds) == 1 and not (kind := kinds.pop()).__module__.startswith("tracejit"):
        return f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")
    return _USUAL.get(name.removesuffix("Tracer"), "object")


def _revealed(trace: Trace, item: Any, seen: set[int]) -> Any:
    """An exception, or something that it holds, with no tracer left in it to be carried out."""
    if isinstance(item, Tracer):
        return item._from_concrete(trace.peek(item.value).copy())
    if type(item) in (list, tuple):
        return type(item)(_revealed(trace, part, seen) for part in item)
    if origin := Capture.of(trace).origins.get(id(item)):
        return origin.original
    if id(item) in seen:
        return item
    seen.add(id(item))
    if type(item) is dict:
        item.update({key: _revealed(trace, part, seen) for key, part in item.items()})
    elif isinstance(item, BaseException):
        item.args = _revealed(trace, item.args, seen)
        _revealed(trace, (vars(item), item.__cause__, item.__context__), seen)
    return item
