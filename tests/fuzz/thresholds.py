"""Lowers the sizes at which tracejit changes its methods, so that cheap programs reach them all."""

from contextlib import ExitStack, contextmanager
from unittest import mock

# Loops of a few passes are traced once, as long ones are for users.
_SHORT_LOOPS = {
    "tracing.core.state._REPEATED": 2,
    "tracing.control.merger.SHORT": 1,
    "tracing.control.loops.statements.SHORT": 1,
    "tracing.control.loops.statements._ALWAYS_UNROLLED": 1,
    "tracing.control.loops.statements._PLAIN_WHILE": 2,
    "tracing.control.loops.iterables._SHORTEST_TABLE": 3,
}
# They also get the strips, full logs and checkpoints of very long ones.
_LITTLE_ROOM = {
    "tracing.control.lists.stand_in._FIRST_GUESS": 2,
    "transforms.loops.parallel.loop._MASKED_LANES": 2,
    "transforms.loops.parallel.loop._FREELY_STACKED": 64,
    "transforms.loops.parallel.loop._STRIP_BYTES": 64,
    "transforms.loops.motion.shifts._WORTH_SHARING": 0,
    "transforms.loops.scalar.branches._WORTH_A_BRANCH": 1,
    "transforms.autodiff.control.logs.memory_limit": lambda: 2**12,
    "transforms.autodiff.control.logs._MOST_SHORT_ROWS": 3,
    "transforms.autodiff.control.passes.LONG_TAPE": 64,
    "transforms.autodiff.control.reversal.LONG_TAPE": 64,
    "transforms.autodiff.control.costs.LONG_TAPE": 64,
    "transforms.autodiff.control.restarts.CACHED_TAPE": 256,
    "transforms.autodiff.control.rules._SMALL_ROW": 0,
    "transforms.autodiff.control.undoing._UNDO_COST": 0.1,
}
THRESHOLDS = {
    "default": {},
    "short loops": _SHORT_LOOPS,
    "little room": _SHORT_LOOPS | _LITTLE_ROOM,
}


@contextmanager
def thresholds(name):
    with ExitStack() as stack:
        for path, value in THRESHOLDS[name].items():
            stack.enter_context(mock.patch(f"tracejit.{path}", value))
        yield
