"""Whatever a function reads from outside shows, when it changes, in the next call."""

import argparse
import collections
import contextlib
import dataclasses
import enum
import functools
import math
import sys
import types
from abc import ABC, abstractmethod
from copy import deepcopy

import numpy as np
import pytest
import scipy.interpolate
import scipy.special

import tracejit as tj
from tests.comparison import assert_same

pytestmark = pytest.mark.usefixtures("opaque_airy_and_struve")

X = np.array([1.0, -2.0, 3.0])
GAIN = 2.0
FIRST = [1]


def follows(f, *changes, args=(X,)):
    """The compiled function, after it has agreed with `f` before and after each change."""
    g, seen = tj.jit(f, backend="numpy"), []
    for change in (lambda: None, *changes):
        change()
        seen.append(f(*args))
        assert_same(g(*args), seen[-1])
        assert_same(g(*args), seen[-1])
    assert g.cache_info().hits >= len(seen), "a call that changed nothing was traced again"
    assert len({repr(result) for result in seen}) == len(seen), "a change had no effect"
    return g


@pytest.fixture
def set_gain(monkeypatch):
    return lambda value: lambda: monkeypatch.setitem(globals(), "GAIN", value)


def amplify(x):
    return x * GAIN


def test_a_global_number_becomes_a_run_time_value_once_it_changes(set_gain):
    g = follows(lambda x: amplify(x) + 1, *map(set_gain, (3.0, 4.0, 5.0, 6.0)))
    assert g.cache_info().misses == 2
    follows(amplify, set_gain(X), set_gain(np.float32(2)), set_gain(-0.0), set_gain(0.0))


def test_a_captured_array_is_read_by_reference():
    box = types.SimpleNamespace(data=np.ones(3))
    g = follows(
        lambda x: x * (box.data - box.data.mean()).max(),
        lambda: box.data.put(0, 5.0),
        lambda: setattr(box, "data", X * 7),
    )
    assert g.cache_info().misses == 1


def test_a_global_that_comes_to_shadow_a_builtin(monkeypatch):
    follows(lambda x: abs(x), lambda: monkeypatch.setitem(globals(), "abs", np.negative))


def test_cells_defaults_code_and_attributes_of_functions():
    offset = 1.0

    def helper(x, a=1.0, *, b=2.0):
        return x * a + b + offset + helper.extra

    def rebind():
        nonlocal offset
        offset = X

    def other(x, a=1.0, *, b=2.0):
        return x - a - b - offset - helper.extra

    helper.extra = 0.0
    follows(
        lambda x: helper(x),
        rebind,
        lambda: setattr(helper, "__defaults__", (5.0,)),
        lambda: helper.__kwdefaults__.update(b=9.0),
        lambda: setattr(helper, "extra", 4.0),
        lambda: setattr(helper, "__code__", other.__code__),
    )


def test_containers():
    table = {"rate": 2.0, "unused": 1, 3: [X.copy(), (1, 2)]}
    counts, chosen = collections.defaultdict(float, a=1.0), {0}
    window = collections.deque([1.0, 2.0], maxlen=2)

    def f(x):
        first, (a, b) = table[3]
        extra = table.get("bias", 0) + counts["a"] + sum(window) + sum(x[k] for k in chosen)
        return x * table["rate"] + first + a * b + extra

    g = follows(
        f,
        lambda: table.update(rate=3.0),
        lambda: table.update(bias=10.0),
        lambda: table[3].__setitem__(1, (4, 5)),
        lambda: table[3][0].fill(8.0),
        lambda: counts.update(a=100.0),
        lambda: window.append(1000.0),
        lambda: chosen.add(2),
    )
    misses = g.cache_info().misses
    table["unused"] = "anything"
    g(X)
    assert g.cache_info().misses == misses


def test_a_captured_list_acts_as_a_list():
    picks, options = [2, 0], {"axis": 0}

    def f(x):
        assert isinstance(picks, list) and type(options) is dict
        total = np.sum(x[picks] * picks, **options) + x[FIRST + picks].sum() + np.array(picks)[0]
        return total, picks * 2, sorted(picks), {**options}, deepcopy(picks)

    follows(f, lambda: picks.append(1))


def test_modules_by_any_route(monkeypatch):
    config = types.ModuleType("config")
    exec("import numpy as np\nRATE = 2.0\ndef decay(x): return np.exp(-RATE * x)", vars(config))
    monkeypatch.setitem(sys.modules, "config", config)
    holder, xp = argparse.Namespace(library=np), np

    def f(x, given):
        import config as again
        from numpy import zeros

        parts = [module.zeros(3) for module in (xp, holder.library, given)] + [zeros(3)]
        for part in parts:
            part[0] = x[0]
        return sum(parts) + config.decay(x) + again.RATE + math.exp(x[1])

    follows(f, lambda: setattr(config, "RATE", 0.5), args=(X, np))


class Base(ABC):
    shift = 1.0

    def __init__(self, w):
        self.w = w

    @abstractmethod
    def apply(self, x):
        return self.w * x + self.shift

    @property
    def norm(self):
        return np.sum(self.w**2)

    @classmethod
    def unit(cls):
        return cls(np.ones(3))

    def __add__(self, other):
        return type(self)(self.w + other.w)


class Derived(Base):
    def apply(self, x):
        return super().apply(x) * self.__hidden() + getattr(self, "optional", 0)

    @staticmethod
    def __hidden():
        return GAIN

    def __call__(self, x):
        assert isinstance(self, Base) and type(self) is Derived
        return self.apply(x) + self.norm + (self + Derived.unit()).norm + deepcopy(self).w


def test_objects_and_their_classes(monkeypatch, set_gain):
    model = Derived(X.copy())
    follows(
        model,
        lambda: model.w.fill(2.0),
        set_gain(3.0),
        lambda: monkeypatch.setattr(Base, "shift", 5.0),
        lambda: monkeypatch.setattr(Derived, "shift", 7.0, raising=False),
        lambda: setattr(model, "optional", 11.0),
        lambda: setattr(model, "apply", lambda x: -x),
    )


def test_making_a_parallel_class_registers_nothing():
    registry = []

    class Meta(type):
        def __call__(cls, *args):
            return super().__call__(*args, 2.0)

    class Plugin(metaclass=Meta):
        def __init_subclass__(cls):
            registry.append(cls)

    class Scale(Plugin):
        __slots__ = ("factor", "x")

        def __init__(self, x, factor):
            self.x, self.factor = x, factor

    outer = Scale(1.0)
    follows(lambda x: Scale(x).x * outer.factor, lambda: setattr(outer, "factor", 4.0))
    assert registry == [Scale]


@dataclasses.dataclass(slots=True)
class Settings:
    rate: float = 0.5
    steps: list = dataclasses.field(default_factory=lambda: [1, 2])


class Attributes(dict):
    __getattr__ = dict.__getitem__


Point = collections.namedtuple("Point", "x y")


def test_dataclasses_namedtuples_and_subclasses_of_dict():
    settings, options, point = Settings(), Attributes(power=2), [Point(1.0, X)]

    def f(x):
        changed = dataclasses.replace(settings, rate=settings.rate * x[0])
        moved = point[0]._replace(x=changed.rate * sum(changed.steps))
        return moved, Point(x**options.power, 0)

    follows(
        f,
        lambda: setattr(settings, "rate", 2.0),
        lambda: settings.steps.append(3),
        lambda: options.update(power=3),
        lambda: point.insert(0, Point(0.0, 2 * X)),
    )


class Link(enum.Enum):
    PLAIN = 1
    SCALED = 2

    def apply(self, x):
        return x * GAIN if self is Link.SCALED else x


@functools.singledispatch
def dispatched(x):
    return GAIN


@dispatched.register
def _(x: np.ndarray):
    return x * GAIN


@contextlib.contextmanager
def doubled(x):
    yield 2 * x * GAIN


@np.errstate(all="ignore")
def quietly(x):
    return x * GAIN


class Overloaded:
    @functools.singledispatchmethod
    def apply(self, x):
        return x * GAIN


def with_manager(x):
    with doubled(x) as y:
        return y


@pytest.mark.parametrize(
    "f",
    [
        lambda x: Link(2).apply(x) + Link.PLAIN.apply(x),
        Link.SCALED.apply,
        lambda x: dispatched(x) + dispatched("text"),
        with_manager,
        lambda x: Overloaded().apply(x),
        lambda x: repr(Settings()) * int(GAIN),
        quietly,
        functools.partial(lambda k, x: amplify(x) + k, 1.0),
        lambda x: eval("x * GAIN"),
        lambda x: x * globals()["GAIN"],
        lambda x: sum(x[k] * GAIN for k in range(3)),
        lambda x: tj.jit(amplify)(x),
        lambda x, inner=tj.jit(lambda: GAIN): x * inner(),  # noqa: B008
    ],
)
def test_user_code_behind_library_code_is_traced_too(f, set_gain):
    follows(f, set_gain(5.0))


def test_a_memoised_function_keeps_its_cache(set_gain):
    @functools.cache
    def weights(n):
        return np.arange(n) * GAIN

    follows(lambda x: x * weights(3), lambda: (set_gain(7.0)(), weights.cache_clear()))


def test_a_library_call_with_no_rule_takes_captured_values_under_a_guard():
    data = np.array([1.0, 2.0, 3.0])
    spline = scipy.interpolate.CubicSpline([0, 1, 2], [1.0, 0.0, 4.0])
    labels = np.array(["a", "b", "a"])
    follows(
        lambda x: x * scipy.special.struve(1, np.exp(data)) + spline(0.5) + (labels == "a"),
        lambda: data.fill(0.5),
        lambda: spline.c.fill(2.0),
        lambda: labels.fill("b"),
    )


def test_builtins_keep_their_meaning():
    def f(x, k):
        kinds = [type(k) is float, isinstance(k, int | float), type(x) is np.ndarray]
        kinds += [x.dtype == float, np.isscalar(x[0]), type(x[0]) is np.float64, callable(np)]
        match k:
            case float():
                kinds.append(type(k).__name__)
        return kinds, x.astype(int), np.zeros(2, bool), max(x[0], x[1]), min(x), int(k) * float(k)

    g = follows(f, args=(X, 2.5))
    assert_same(g(-X, 3.5), f(-X, 3.5))
    assert g.cache_info().misses == 1


def test_identity_of_arrays():
    f = lambda a, b: a * 2 if a is b else a + b + 1
    g = tj.jit(f, backend="numpy")
    for args in [(X, X + 0), (X, X), (X, X + 0)]:
        assert_same(g(*args), f(*args))


def test_a_fresh_lambda_as_an_argument_compiles_once():
    g = tj.jit(lambda f, x: f(x), backend="numpy")
    for k in range(3):
        scale = X * k
        assert_same(g(lambda x: x * scale, X), X * scale)  # noqa: B023
    assert g.cache_info().misses == 1


def test_names_stay_text():
    key = "'] + 1/0 + x['\n{"
    assert_same(tj.jit(lambda d: {key: d[key]}, backend="numpy")({key: X}), {key: X})


def test_identity_with_true():
    def f(x):
        flag = False
        for v in x:
            if v > 2:
                flag = True
        return flag is True, bool(x[0] > 0) is True

    g = tj.jit(f, backend="numpy")
    for x in (X, -X, X):
        assert g(x) == f(x)


def test_a_module_that_is_first_imported_while_tracing_is_left_whole(tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text("import tracejit\ntwice = tracejit.jit(lambda x: 2 * x)")
    monkeypatch.syspath_prepend(tmp_path)

    def f(x):
        import late

        return late.twice(x)

    assert_same(tj.jit(f, backend="numpy")(X), 2 * X)
    assert_same(sys.modules.pop("late").twice(X), 2 * X)


def test_rebinding_one_transform_of_a_function_to_another():
    square, box = (lambda x: np.sum(x**2)), {}
    box["f"] = tj.jit(square, backend="numpy")
    follows(lambda x: box["f"](x), lambda: box.update(f=tj.grad(square, backend="numpy")))


def test_a_long_list_of_numbers_is_one_input():
    f = lambda values: sum(v * k for k, v in enumerate(values))
    g, values = tj.jit(f, backend="numpy"), np.linspace(0, 1, 500).tolist()
    for given in (values, values[::-1], [*values[:-1], 7]):
        assert_same(g(given), f(given))
    assert g.cache_info().misses == 2
    assert g.explain(values).graph.splitlines()[0].count("float64") < 30


def test_a_list_of_floats_is_a_table_for_a_traced_index():
    rates = [0.5, 1.5, 4.0]
    compiled = tj.jit(lambda x, k: rates[k] * x, backend="numpy")
    assert_same([compiled(X, k) for k in (0, 2, -2)], [0.5 * X, 4 * X, 1.5 * X])
    assert compiled.cache_info().misses == 1
    rates[0] = 9.0
    assert_same(compiled(X, 0), 9 * X)
    with pytest.raises(IndexError):
        compiled(X, 3)
