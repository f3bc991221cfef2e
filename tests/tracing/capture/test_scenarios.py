"""Unusual ways to hold and change state. Each runs plainly and compiled, in worlds of their own.

A scenario gives a function of `X`, then steps to take between calls. Whatever a step returns, and
whatever is printed or warned of, is compared too.
"""

import abc
import array
import builtins
import collections
import contextlib
import dataclasses
import enum
import functools
import gc
import heapq
import io
import logging
import operator
import os
import pathlib
import random
import sys
import threading
import types
import warnings
import weakref
from types import SimpleNamespace as Box

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.stats

import tracejit as tj
from tests.comparison import assert_same

X = np.array([1.0, -2.0, 3.0])
AGREE = []


def agrees(scenario):
    AGREE.append(scenario)
    return scenario


def setting(owner, name, item):
    return lambda: setattr(owner, name, item)


def module(text):
    made = sys.modules["scenario"] = types.ModuleType("scenario")
    exec(text, vars(made))
    return made


@agrees
def objects_that_share_a_dict():
    class Options(dict):
        def __init__(self):
            self.__dict__ = self

    class Plain:
        pass

    options, twin = Options(), Plain()
    options.rate, twin.__dict__ = 1.0, options

    def f(x):
        options.rate += 1
        return x * options["rate"] * twin.rate

    return f, options.copy


@agrees
def classes_looked_at_as_a_whole():
    class Rates(abc.ABC):  # noqa: B024
        low, high = 1.0, 2.0

    class Virtual:
        pass

    kept = [Rates.register(Virtual)]

    def f(x):
        total = sum(v for v in vars(Rates).values() if isinstance(v, float))
        return x * total + len(Rates.__subclasses__()) + isinstance(Virtual(), Rates)

    return f, setting(Rates, "low", 5.0), lambda: kept.append(type("Sub", (Rates,), {}))


@agrees
def classes_keep_their_protocols():
    class Shape(abc.ABC):
        def __init_subclass__(cls, sides=0):
            cls.sides = sides

        @abc.abstractmethod
        def area(self): ...

    def f(x):
        class Square(Shape, sides=4):
            pass

        with contextlib.suppress(TypeError):
            x = Shape() and -x
        return x * Square.sides

    return (f,)


@agrees
def a_dataclass_as_a_dict():
    fit = dataclasses.make_dataclass("Fit", ["steps", "notes"], namespace={"__module__": __name__})
    held = fit([1.0], {"a": 2.0})
    return lambda x: dataclasses.asdict(held), lambda: held.steps.append(3.0)


@agrees
def deletions():
    class Once:
        bonus = 3.0

    held = module("def take():\n global GIFT\n del GIFT")

    def f(x):
        if hasattr(Once, "bonus"):
            del Once.bonus
            return x
        with contextlib.suppress(NameError):
            held.take()
            return 2 * x
        return -x

    return f, setting(held, "GIFT", 1.0), setting(Once, "bonus", 1.0)


@agrees
def modules_listed_replaced_and_found_late():
    sys.modules.pop("scenario", None)

    def f(x):
        try:
            import scenario
        except ImportError:
            return x
        return x * sum(v for k, v in vars(scenario).items() if k.isupper()) + len(dir(scenario))

    return f, lambda: module("A = 2.0").A, lambda: module("A = 3.0; B = 4.0").A


@agrees
def containers_that_override_their_methods():
    class Doubling(dict):
        def __setitem__(self, key, item):
            super().__setitem__(key, 2 * item)

    class Backwards(list):
        def __iter__(self):
            return reversed(self.copy())

    class Window(collections.deque):
        pass

    table, items, window = Doubling(a=1.0), Backwards([1.0, 3.0]), Window([1.0], 2)

    def f(x):
        table["a"] = table["a"] + 1
        items.append(4.0)
        window.append(x[0])
        return x * table["a"] * items[0] + sum(window), Backwards([1, 2]).copy()

    return f, lambda: (table.copy(), items.copy(), list(window))


@agrees
def objects_that_come_to_be_one():
    class Node:
        pass

    first, box = Node(), Box(node=Node())
    weights = {first: 5.0}
    f = lambda x: x * weights.get(box.node, 1.0) + (box.node in [first])
    return f, setting(box, "node", first)


@agrees
def enumerations_that_hold_state():
    class Prior(enum.Enum):
        WIDE = [1.0]  # noqa: RUF012

        def __init__(self, value):
            self.mean = np.ones(3)

    f = lambda x: x * Prior.WIDE.value[0] + Prior.WIDE.mean
    return f, lambda: Prior.WIDE.value.insert(0, 7.0), lambda: Prior.WIDE.mean.fill(3)


@agrees
def equal_constants_that_differ():
    box = Box(steps=range(0, 1, 2), span=np.timedelta64(1, "m"), sign=np.nan)
    f = lambda x: np.copysign(x * box.steps.step + int(box.span.astype(int)), box.sign)
    changes = {"steps": range(0, 1, 3), "span": np.timedelta64(60, "s"), "sign": -np.nan}
    return f, *(setting(box, *pair) for pair in changes.items())


@agrees
def objects_of_the_standard_library():
    places, defaults, local = np.array([0, 1, 1]), {"a": 2.0}, threading.local()
    pick, chain = operator.itemgetter(places), collections.ChainMap({}, defaults)
    box, packed, heap = Box(path=pathlib.PurePath("a")), array.array("d", [1]), [1.0]

    def f(x):
        heapq.heappush(heap, 0.5)
        number = chain["a"] + getattr(local, "k", 0.0) + packed[0] + len(f"{box.path}") + heap[0]
        return pick(x) * number + (box.path == box.path.parent)

    return (
        f,
        lambda: (places.fill(2), defaults.update(a=3.0), packed.insert(0, 9)),
        setting(local, "k", 4.0),
        setting(box, "path", pathlib.PurePath("/")),
    )


@agrees
def the_environment_and_builtins():
    os.environ["SCENARIO"], builtins.SCENARIO = "2", 1.0
    logger = logging.getLogger("scenario")
    logger.setLevel("ERROR")

    def f(x):
        level = float(os.environ["SCENARIO"]) + len(os.getenv("SCENARIO", ""))
        return x * level * SCENARIO + logger.isEnabledFor(logging.INFO)  # noqa: F821

    return (
        f,
        lambda: os.environ.update(SCENARIO="30"),
        setting(builtins, "SCENARIO", 5.0),
        lambda: logger.setLevel("INFO"),
    )


@agrees
def fields_of_structured_arrays():
    table = np.zeros(3, [("a", float)])
    row, fit = table[0], scipy.optimize.OptimizeResult(x=np.ones(3))

    def f(x):
        table["a"][1:] += x[1:]
        return table["a"] + row["a"] + fit["x"]

    return f, lambda: table["a"].fill(2), lambda: fit.x.fill(5), table.tolist


@agrees
def operators_in_place_on_sparse_matrices():
    kept = scipy.sparse.csr_array(np.eye(3))

    def f(x):
        made = alias = scipy.sparse.csr_array(np.eye(3))
        alias *= 2
        total = kept
        total += made  # SciPy makes a new matrix for this one
        return total @ x

    return f, kept.data.tolist


@agrees
def errors_that_are_caught_and_then_stop():
    known, data, rng, count = {}, np.zeros(3), np.random.default_rng(0), np.array([0])
    look_up, data.flags.writeable = functools.cache(lambda key: known[key]), False

    def f(x):
        with contextlib.suppress(KeyError):
            x = x * look_up(1)
        with contextlib.suppress(ValueError):
            x = x + rng.integers(count)
        with contextlib.suppress(ValueError):
            data[0] += 1
        return x + data

    return f, lambda: known.update({1: 3.0}), lambda: count.fill(9), lambda: data.setflags(True)


@agrees
def caches():
    @dataclasses.dataclass(frozen=True)
    class Key:
        size: int

    box = Box(scale=1.0)
    ramp = functools.cache(lambda key: np.arange(key.size) * 2.0)
    scale = functools.lru_cache(lambda: box.scale)

    def f(x):
        scale.cache_clear()
        return x * ramp(Key(3)) * scale()

    return f, setting(box, "scale", 2.0), lambda: ramp(Key(3))


@agrees
def generators_are_rewound_wherever_they_are_held():
    rng, bits, seeds = np.random.default_rng(0), np.random.PCG64(1), np.random.SeedSequence(2)
    box, gamma = Box(scale=1.0), scipy.stats.gamma(2.0)

    def f(x):
        made = [np.random.default_rng(seed) for seed in (rng, bits, *seeds.spawn(1))]
        noise = sum(each.normal() for each in (*made, *rng.spawn(1)))
        noise += gamma.rvs(3) + gamma.rvs(random_state=rng) + scipy.stats.norm.rvs(size=3)
        noise += scipy.stats.multivariate_normal(np.zeros(3)).rvs() + scipy.stats.norm(1).rvs(3)
        return x * noise * box.scale

    return f, setting(box, "scale", 2.0)


@agrees
def a_read_only_view_of_a_dict_that_is_written():
    table = {"gain": 1.0}
    view = types.MappingProxyType(table)

    def f(x):
        table["gain"] += x[0]
        return view["gain"] * x

    return f, table.copy


@agrees
def shuffles_and_choices():
    rng, data, order = np.random.default_rng(0), np.arange(6.0).reshape(2, 3), [0, 1, 2]

    def f(x):
        rng.shuffle(data, axis=1)
        random.shuffle(order)
        np.random.shuffle(order)
        return rng.choice(data, 3, axis=1) @ x[order]

    return f, order.copy


@agrees
def messages_obey_the_blocks_that_they_stand_in():
    log = io.StringIO()

    def f(x):
        with contextlib.redirect_stdout(log):
            print("kept", x)
        with np.printoptions(precision=1):
            print(x / 3)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.warn("hidden", stacklevel=1)
        warnings.warn("shown", stacklevel=1)
        return x

    return f, log.getvalue


@agrees
def stored_objects_are_whole_and_the_callers_own():
    kept = []

    def f(x):
        kept.extend([ValueError("bad", x[0]), scipy.sparse.eye_array(2).tocsr()])
        return x

    return f, lambda: kept[-1].data.fill(4), lambda: (kept[-2].args, kept[-1].data)


def history(scenario, wrap, capsys):
    np.random.seed(0)
    random.seed(0)
    f, *steps = scenario()
    g, seen = wrap(f), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", tj.PerformanceWarning)
        for step in (lambda: None, *steps):
            seen += [step(), g(X), g(2 * X)]
    return seen, capsys.readouterr().out, [(str(w.message), w.filename, w.lineno) for w in caught]


@pytest.mark.parametrize("scenario", AGREE)
def test_agrees(scenario, capsys, monkeypatch):
    monkeypatch.setenv("SCENARIO", "")
    monkeypatch.setattr(builtins, "SCENARIO", None, raising=False)
    monkeypatch.setitem(sys.modules, "scenario", None)
    compiled = functools.partial(tj.jit, backend="numpy")
    assert_same(history(scenario, compiled, capsys), history(scenario, lambda f: f, capsys))


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports and frozendict")
def test_a_lazy_import_and_a_frozen_dict():
    names = {}
    text = "lazy import numpy\nRATES = frozendict(a=2.0)\nf = lambda x: numpy.sin(x) * RATES['a']"
    exec(text, names)
    assert_same(tj.jit(names["f"], backend="numpy")(X), 2 * np.sin(X))


def test_a_mirror_is_not_finalised_and_keeps_no_argument_alive():
    closed = []

    class Resource:
        scale = 2.0

        def __del__(self):
            closed.append(os.getpid())

    resource, g = Resource(), tj.jit(lambda owner: owner.scale, backend="numpy")
    alive = weakref.ref(resource)
    assert g(resource) == 2.0 and not closed
    del resource
    gc.collect()
    assert alive() is None and len(closed) == 1


@pytest.mark.parametrize(
    "scenario", [generators_are_rewound_wherever_they_are_held, shuffles_and_choices]
)
def test_an_idle_thread_changes_no_draw(scenario, capsys, monkeypatch):
    """A notebook's kernel always has some."""
    done = threading.Event()
    threading.Thread(target=done.wait).start()
    try:
        test_agrees(scenario, capsys, monkeypatch)
    finally:
        done.set()
