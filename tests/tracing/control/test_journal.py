"""An arm that is not taken changes nothing, and merging it costs only what it touches."""

import collections
import contextlib
import copy
import dataclasses
import functools
import heapq
import itertools
import operator
from types import SimpleNamespace

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tracejit.tracing.control.objects import Objects

SAMPLES = np.random.default_rng(1).normal(size=(4, 6))
LEVEL = 0.0


def misses(f):
    compiled = tj.jit(f, backend="numpy")
    for x in SAMPLES:
        expected = f(x.copy())
        assert_same(compiled(x.copy()), expected)
    return compiled.cache_info().misses


class Tally:
    def __init__(self):
        self.__count = 0

    def add(self, v):
        self.__count += 1

    def read(self):
        return self.__count


class Derived(Tally):
    def add(self, v):
        super().add(v)


@dataclasses.dataclass
class Point:
    x: float
    tags: list = dataclasses.field(default_factory=list)


def by_super():
    tally = Derived()
    return tally.add, tally.read


def by_view():
    nodes = {"a": SimpleNamespace(hits=0)}.values()

    def change(v):
        for node in nodes:
            node.hits += 1

    return change, lambda: [node.hits for node in nodes]


def by_inner_jit():
    hits = [0]

    @tj.jit
    def change(v):
        hits[0] += 1

    return change, lambda: hits


def by_builtins():
    row, point = [0.0], Point(0.0)

    def change(v):
        operator.setitem(row, 0, row[0] + v)
        list(map(functools.partial(setattr, point, "x"), [point.x + v]))

    return change, lambda: (row, point.x)


def by_global():
    global LEVEL
    LEVEL = 0.0

    def change(v):
        global LEVEL
        LEVEL += v

    return change, lambda: LEVEL


def by_new_objects():
    total = [0.0]

    def change(v, **options):
        count, point = 0, Point(v)

        def bump():
            nonlocal count
            count += 1

        point.tags.append(options.pop("tag"))
        bump()
        twin = copy.copy(point)
        twin.x *= 2
        total[0] += sum(k * twin.x for k, _ in enumerate(point.tags, count))

    return functools.partial(change, tag="a"), lambda: total


def by_context():
    state = SimpleNamespace(scale=1.0, total=0.0)

    @contextlib.contextmanager
    def halved():
        state.scale /= 2
        try:
            yield
        finally:
            state.scale *= 2

    def change(v):
        with halved():
            state.total += state.scale * v

    return change, lambda: vars(state)


def by_default_factory():
    table = collections.defaultdict(list)
    return lambda v: table[len(table)], lambda: len(table)


def by_cache():
    days = [0]
    first = functools.cache(lambda: days[0])
    return lambda v: first(), lambda: (days.__setitem__(0, days[0] + 1), first.cache_info().hits)


def by_nested_iterator():
    pairs = [(itertools.count(), 0)]
    return lambda v: list(map(next, pairs[0][:1])), lambda: next(pairs[0][0])


def by_unpacking():
    rows = [iter([1, 2])]

    def change(v):
        with contextlib.suppress(ValueError):
            ((_, _),) = rows

    return change, lambda: len(list(rows[0]))


def by_heap():
    heap = [3, 5]
    return lambda v: heapq.heappush(heap, 1), lambda: heap


def by_order():
    table = {"a": 1, "b": 2}
    return lambda v: table.update({next(iter(table)): table.pop(next(iter(table)))}), table.copy


def by_cached_property():
    class Lazy:
        day = 0
        first = functools.cached_property(lambda self: self.day)

    lazy = Lazy()
    return lambda v: lazy.first, lambda: list(vars(lazy))


def by_finaliser():
    log = []

    class Noisy:
        def __del__(self):
            log.append(len(log))

    held = [Noisy()]
    return lambda v: held.__setitem__(0, None), lambda: len(log)


def by_dataclass_factory():
    free = list(range(9))
    ticket = dataclasses.make_dataclass(
        "T", [("k", int, dataclasses.field(default_factory=free.pop))]
    )
    ticket.__module__ = __name__
    return lambda v: ticket(), lambda: free


def by_format():
    table = collections.defaultdict(int)
    return lambda v: f"%(k{len(table)})s" % table, lambda: len(table)


def by_attribute_dict():
    class Options(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    options = Options(total=0.0)

    def change(v):
        """Its docstring stays."""
        options.total += v

    return change, lambda: (dict(options), change.__doc__)


MERGED = [
    by_attribute_dict,
    by_super,
    by_view,
    by_inner_jit,
    by_builtins,
    by_global,
    by_new_objects,
]
GUARDED = [by_context, by_default_factory, by_cache, by_nested_iterator, by_unpacking, by_heap]
GUARDED += [by_order, by_cached_property, by_finaliser, by_dataclass_factory, by_format]


@pytest.mark.parametrize("make", MERGED + GUARDED)
def test_a_change_counts_only_where_its_arm_is_taken(make):
    def f(x):
        change, read = make()
        for v in x:
            if v > 0:
                change(v)
        return read()

    assert misses(f) == 1 or make in GUARDED


def test_code_with_no_source_is_followed_through_all_it_can_reach():
    namespace = {}
    exec("def bump(box):\n box.rows[0][0] += 1", namespace)

    def f(x):
        box = SimpleNamespace(rows=[[0]])
        for v in x:
            if v > 0:
                namespace["bump"](box)
        return box.rows

    assert misses(f) == 1


def test_an_array_that_is_first_read_in_an_arm_is_written_only_there():
    front = np.zeros(2)
    holder = SimpleNamespace(front=front)

    def f(x):
        for v in x:
            if v > 0:
                holder.front[:] = v

    compiled = tj.jit(f, backend="numpy")
    compiled(-np.ones(6))
    assert not front.any()
    compiled(np.array([-1.0, 2, -1, -1, -1, -1]))
    assert (front == 2).all()


def test_a_nonlocal_keeps_what_the_taken_arm_gave_it():
    mode = None

    def f(v):
        nonlocal mode
        if v > 0:  # noqa: SIM108
            mode = "heat"
        else:
            mode = "cool"

    compiled = tj.jit(f, backend="numpy")
    for v in (1.0, -1.0, 2.0, -2.0):
        compiled(v)
        assert mode == ("heat" if v > 0 else "cool")


@pytest.mark.parametrize("returns", [False, True])
def test_leaving_a_loop_closes_its_generator_when_python_does(returns):
    def f(x):
        state = SimpleNamespace(scale=1.0)

        def warm():
            state.scale = 0.5
            try:
                yield from x
            finally:
                state.scale = 1.0

        def search():
            for k, _ in enumerate(warm()):
                if k == 2 and returns:
                    return state.scale
            for k, _ in enumerate(warm()):
                if k == 2:
                    break
            return state.scale

        return search() * sum(v if v > 0 else 2 * v for v in x)

    assert misses(f) == 1


def test_a_scan_that_advances_an_iterator_is_refused():
    def f(x, advance):
        numbers = iter(range(100))
        return tj.scan(lambda total, v: (total + v * (advance and next(numbers)), None), 0.0, x)[0]

    compiled = tj.jit(f, backend="numpy")
    assert compiled(SAMPLES[0], False) == 0
    with pytest.raises(tj.TraceError, match="changes something outside"):
        compiled(SAMPLES[0], True)


def test_merging_looks_at_no_more_objects_for_a_larger_heap(monkeypatch):
    looked, view = [], Objects.view
    monkeypatch.setattr(Objects, "view", lambda *args: looked.append(0) or view(*args))

    def f(x, size):
        points, history = [Point(0.0) for _ in range(size)], [[k] for k in range(size)]
        by_name = dict(enumerate(points))
        for point, neighbour in itertools.pairwise(points):
            point.tags.append(neighbour)
        for k, v in enumerate(x):
            if v > 0:
                points[k].x += v * len(history)
                by_name.get(k).x *= max(list(points[k].tags), key=lambda p: p.x).x
                history.append(v)
            else:
                history += [-v]
        return sum(point.x for point in points[:6]) + history[-1]

    counts = []
    for size in (10, 1000):
        assert misses(functools.partial(f, size=size)) == 1
        counts.append(len(looked) - sum(counts))
    assert counts[0] == counts[1]


def test_an_error_that_was_caught_keeps_no_generator_open():
    def f(x):
        closed = []

        def running():
            try:
                yield
            finally:
                closed.append(1)

        next(generator := running())
        with contextlib.suppress(IndexError):
            x[int(9 + x[0] ** 2)]
        return closed, generator.gi_running

    misses(f)
