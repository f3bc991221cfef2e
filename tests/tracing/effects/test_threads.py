"""State that threads share. Where order matters, a cached function or a callback forces it."""

import functools
import os
import random
import threading
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import tracejit as tj
from tracejit.tracing.effects import commits
from tracejit.tracing.routing.mirrors import Mirrors

jit = functools.partial(tj.jit, backend="numpy")
X = np.ones(3)


def in_threads(*jobs):
    threads = [threading.Thread(target=job) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


class Interruption:
    """`meanwhile()` in a compiled function runs a job in another thread, before the step."""

    def __init__(self):
        self.jobs = jobs = []
        self.meanwhile = functools.lru_cache(maxsize=0)(lambda: jobs and in_threads(jobs.pop()))

    def during(self, job, call):
        self.jobs.append(job)
        result = call()
        assert not self.jobs
        return result


class Slotted:
    __slots__ = ("n",)


def attribute(start, kind=SimpleNamespace):
    state = kind()
    state.n = start

    def advance():
        state.n += 1

    return advance, lambda: state.n


def cell():
    n = 0

    def advance():
        nonlocal n
        n += 1

    return advance, lambda: n


def of_class():
    class Model:
        n = 0

    def advance():
        Model.n += 1

    return advance, lambda: Model.n


def array():
    total = np.zeros(2)

    def advance():
        total[0] += 1

    return advance, lambda: total[0]


def container(items, advance, read=len):
    return lambda: advance(items), lambda: read(items)


STATES = {
    "int": lambda: attribute(0),
    "float": lambda: attribute(0.0),
    "rebound array": lambda: attribute(np.zeros(())),
    "slot": lambda: attribute(0, Slotted),
    "cell": cell,
    "class": of_class,
    "array": array,
    "dict": lambda: container({}, lambda d: d.update(n=d.get("n", 0) + 1), lambda d: d["n"]),
    "list": lambda: container([], lambda items: items.append(1)),
    "ticket": lambda: container([], lambda items: items.append(len(items)), lambda x: len({*x})),
    "element": lambda: container([0], lambda x: x.__setitem__(0, x[0] + 1), lambda x: x[0]),
    "deque": lambda: container(deque(), lambda items: items.append(1)),
}


@pytest.mark.parametrize("make", STATES.values(), ids=STATES)
def test_an_update_by_another_function_is_not_lost(make):
    advance, read = make()
    interruption = Interruption()
    meanwhile, other = interruption.meanwhile, jit(lambda: advance())
    first = jit(lambda: [advance(), meanwhile()][0])
    for _ in range(3):  # while it is traced, and later
        interruption.during(other, first)
    assert read() == 6


def test_calls_get_distinct_tickets():
    state, tickets = SimpleNamespace(n=0), []

    @tj.jit
    def take(x):
        state.n += 1
        return state.n, np.sin(x).sum()

    x = np.ones(20_000)
    in_threads(*[lambda: tickets.extend([take(x)[0] for _ in range(100)])] * 3)
    assert sorted(tickets) == list(range(1, 301))


def test_a_counter_and_a_blind_store_take_no_turn():
    state, interruption = SimpleNamespace(calls=0), Interruption()
    meanwhile = interruption.meanwhile

    def loss(x):
        state.calls += 1
        state.last = x @ x
        meanwhile()
        return state.last

    def plain():
        state.calls += 10

    slope, turns = tj.grad(loss, backend="numpy"), commits._Turns.taken
    for _ in range(2):
        interruption.during(plain, lambda: slope(X))
    assert (state.calls, commits._Turns.taken) == (22, turns)


def test_a_turn_that_waits_for_another_thread_ends(monkeypatch):
    monkeypatch.setattr(commits._Turns, "patience", 0.01)
    (advance, read), (advance_other, read_other) = attribute(0.0), attribute(0.0)
    interruption = Interruption()
    meanwhile = interruption.meanwhile
    interruption.jobs += [jit(lambda: advance_other()), advance]
    jit(lambda: [advance(), meanwhile()][0])()
    assert (read(), read_other()) == (2, 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_does_not_inherit_a_turn():
    taken, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=commits.in_turn, args=[lambda: taken.set() or done.wait()])
    thread.start()
    taken.wait()
    if not (child := os.fork()):
        os._exit(not commits._Turns.lock.acquire(False))
    done.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


GENERATORS = {
    "numpy": lambda: np.random.default_rng(0).random,
    "legacy": lambda: np.random.RandomState(0).random_sample,
    "python": lambda: random.Random(0).random,
    "scipy": lambda: functools.partial(stats.uniform.rvs, random_state=np.random.default_rng(0)),
}


@pytest.mark.parametrize("make", GENERATORS.values(), ids=GENERATORS)
def test_a_miss_neither_repeats_nor_drops_a_draw(make):
    draw, interruption, found = make(), Interruption(), []
    meanwhile = interruption.meanwhile

    @jit
    def propose():
        u = draw()
        meanwhile()
        return np.full(1 if u > 0.5 else 2, u)

    for _ in range(12):
        found.append(interruption.during(lambda: found.append(draw()), propose)[0])
    draw = make()
    assert sorted(found) == sorted(draw() for _ in range(24))


@pytest.mark.parametrize("make", GENERATORS.values(), ids=GENERATORS)
@pytest.mark.parametrize("is_shared", [False, True])
def test_paths_that_draw_different_amounts(make, is_shared):
    draw, interruption, found = make(), Interruption(), []
    meanwhile = interruption.meanwhile

    def propose():
        u = draw()
        more = [draw()] if u > 0.5 else []
        meanwhile()
        return [u, *more]

    compiled, done = jit(propose), threading.Event()
    idle = threading.Thread(target=done.wait)
    idle.start()
    job = (lambda: found.append(draw())) if is_shared else int
    try:
        for _ in range(12):
            found.extend(interruption.during(job, compiled))
    finally:
        done.set()
    assert len(set(found)) == len(found)
    if not is_shared:
        draw = make()
        assert found == [u for _ in range(12) for u in propose()]


def test_a_deque_that_changes_while_it_is_mirrored():
    queue = deque([SimpleNamespace(), 2.0, 3.0])
    mirror, jobs = Mirrors.mirror, [queue.pop]

    def interrupted(self, item, place):
        if item is first and jobs:
            in_threads(jobs.pop())
        return mirror(self, item, place)

    first = queue[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Mirrors, "mirror", interrupted)
        assert jit(lambda x: queue.pop() * x)(1.0) == 2.0
    assert not jobs and list(queue) == [first]
