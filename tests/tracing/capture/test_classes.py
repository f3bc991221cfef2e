"""Enumerations, exception classes and metaclasses hold nothing stale."""

import abc
import collections
import dataclasses
import enum
import functools
import warnings

import numpy as np
import pytest

import tracejit as tj

jit = functools.partial(tj.jit, backend="numpy")


def follows(f, *changes):
    compiled = jit(f)
    for change in (int, *changes):
        change()
        for _ in range(2):
            np.testing.assert_equal(compiled(2.0), f(2.0))


def setting(owner, name, item):
    return lambda: setattr(owner, name, item)


@pytest.fixture(params=[enum.Enum, enum.IntEnum, enum.Flag], ids=lambda kind: kind.__name__)
def base(request):
    return request.param


@pytest.fixture(params=["plain", "with a method"])
def Gas(request, base):
    class Gas(base):
        ARGON = 1
        NEON = 2
        NOBLE = 1
        if request.param != "plain":

            def describe(self):
                return self.name

    Gas.ARGON.mass, Gas.NEON.mass, Gas.scale = 40.0, 20.0, 1.0
    return Gas


@pytest.mark.parametrize(
    "holder", [lambda x: x, lambda x: (x,), lambda x: [x], lambda x: {x: 1}, lambda x: {x}]
)
def test_an_attribute_of_a_member_or_its_class(Gas, holder):
    held = holder(Gas.ARGON)

    def f(x):
        gas = next(iter(held)) if isinstance(held, tuple | list | dict | set) else held
        return x * gas.mass * gas.scale

    follows(
        f,
        setting(Gas.ARGON, "mass", 39.9),
        setting(Gas, "scale", 3.0),
        setting(Gas.ARGON, "scale", 5.0),
        setting(Gas.ARGON, "mass", np.ones(2)),
        lambda: Gas.ARGON.mass.fill(7),
    )


def test_what_an_enumeration_gains(Gas):
    follows(lambda x: x * getattr(Gas.NEON, "charge", 0), setting(Gas.NEON, "charge", 2))
    Gas.table = {"a": 1.0}
    follows(lambda x: x * Gas.table["a"], lambda: Gas.table.update(a=4.0))
    Gas.twice = lambda self, x: 2 * x
    follows(lambda x: Gas.NEON.twice(x), setting(Gas, "twice", lambda self, x: 3 * x))


def test_a_store_to_an_enumeration_lands_or_is_refused(Gas):
    @jit
    def heat(x):
        Gas.NEON.mass += x
        Gas.scale *= 2

    if hasattr(Gas, "describe"):
        heat(1.0), heat(2.0)
        assert (Gas.NEON.mass, Gas.scale) == (23, 4)
    else:
        with pytest.raises(tj.TraceError, match=r"changes `Gas\."):
            heat(1.0)
        assert (Gas.NEON.mass, Gas.scale) == (20, 1)


def test_an_enumeration_of_records():
    @dataclasses.dataclass
    class Body:
        mass: float
        radius: float = 1.0

    class Planet(Body, enum.Enum):
        EARTH = 6.0, 2.0

    follows(lambda x: x * Planet.EARTH.mass, setting(Planet.EARTH, "mass", 5.0))


def test_attributes_and_methods_of_an_exception_class():
    weights = {"late": 1.0}

    class Failure(Exception):
        penalty = 10.0

    class Diverged(Failure, ValueError):
        def __init__(self, value):
            super().__init__("diverged")
            self.value = value * weights["late"]

        def cost(self):
            return self.penalty + self.value

    def f(x):
        try:
            raise Diverged(x)
        except Failure as error:
            return error.cost()

    follows(
        f,
        setting(Failure, "penalty", 20.0),
        lambda: weights.update(late=3.0),
        setting(Diverged, "cost", lambda self: -self.value),
    )


def test_an_exception_has_its_real_class_outside():
    kept = []

    class Negative(ValueError):
        count = 0

        def __init__(self, value):
            Negative.count += 1
            self.value = value

    @functools.cache
    def check():
        raise Negative(0)

    def f(x):
        try:
            check()
        except Negative:
            kept.append(Negative(x))
        raise Negative(x)

    for _ in range(2):
        with pytest.raises(Negative) as caught:
            jit(f)(2.0)
        assert type(caught.value) is type(kept[-1]) is Negative
        assert caught.value.value == kept[-1].value == 2.0


@pytest.mark.parametrize("extra", [None, [], lambda self: 0])
@pytest.mark.filterwarnings("error")
def test_a_warning_class(extra):
    class Coarse(UserWarning):
        limit, more = 1.0, extra

    def f(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Coarse)
            warnings.warn("coarse", Coarse, stacklevel=1)
        return x * Coarse.limit

    follows(f, setting(Coarse, "limit", 2.0))


@pytest.mark.parametrize("order", [1, -1])
def test_a_metaclass_runs_once_whatever_its_bases(order):
    made = []

    class Registering(type):
        def __new__(mcs, name, bases, namespace):
            made.append(name)
            return super().__new__(mcs, name, bases, namespace)

    class Base(metaclass=type("Both", (abc.ABCMeta, Registering)[::order], {})):
        @abc.abstractmethod
        def rate(self): ...

    class Decay(Base):
        def rate(self):
            return 3.0

    follows(lambda x: x * Decay().rate() * isinstance(Decay(), Base))
    assert made == ["Base", "Decay"]
    with pytest.raises(TypeError, match="abstract"):
        jit(lambda: Base())()


def test_the_defaults_of_a_function():
    def helper(x, a=1.0, *, b=2.0):
        return x * a + b

    follows(
        lambda x: helper(x),
        setting(helper, "__defaults__", (3.0,)),
        setting(helper, "__kwdefaults__", {"b": 5.0}),
        lambda: helper.__kwdefaults__.update(b=6.0),
        setting(helper, "__code__", (lambda x, a, *, b: x - a - b).__code__),
    )


def test_what_is_rebound_on_functions_and_classes():
    class Slow:
        rate = 1.0

    class Fast:
        rate = 2.0

    class Model(Slow):
        pass

    class Marker(abc.ABC):  # noqa: B024
        pass

    def helper(a):
        return a

    def f(x):
        try:
            x = x * helper()
        except TypeError:
            x = -x
        return x * Model.rate, helper.__name__, Model.__name__, isinstance(Model(), Marker)

    follows(
        f,
        setting(helper, "__defaults__", (3.0,)),
        setting(helper, "__name__", "other"),
        setting(Model, "__name__", "Other"),
        setting(Model, "__bases__", (Fast,)),
        lambda: Marker.register(Model),
    )


@pytest.mark.parametrize("wrap", [jit, tj.custom_vjp, functools.partial, functools.cache])
def test_attributes_of_a_decorated_function(wrap):
    helper = wrap(lambda x: 2 * x)
    helper.calls, helper.scale = 0, 1.0

    def f(x):
        helper.calls += 1
        return helper(x) * helper.scale + getattr(helper, "offset", 0)

    follows(f, setting(helper, "scale", 3.0), setting(helper, "offset", 1.0))
    assert helper.calls == 12


def test_a_change_that_would_be_lost_is_refused():
    def helper(a=1.0):
        return a

    scaled = functools.partial(helper, a=2.0)
    with pytest.raises(tj.TraceError, match="__defaults__"):
        jit(lambda: setattr(helper, "__defaults__", (2.0,)))()
    with pytest.raises(tj.TraceError, match=r"scaled\.keywords"):
        jit(lambda: scaled.keywords.update(a=3.0))()


def test_a_descriptor_in_code_that_uses_vars():
    class Doubled:
        def __get__(self, owner, kind):
            return 2 * vars(owner)["level"]

    class Tank:
        doubled = Doubled()

    tank = Tank()
    tank.level = 1.0
    follows(lambda x: x * tank.doubled * len(vars(tank)), setting(tank, "level", 2.0))


def test_the_dict_of_an_object_is_returned_as_itself():
    class Box:
        pass

    def f(x):
        first, second = Box(), Box()
        first.x = second.x = x
        return vars(held), first, vars(first), vars(second), second

    held = Box()
    outer, first, of_first, of_second, second = jit(f)(1.0)
    assert outer is vars(held) and of_first is vars(first) and of_second is vars(second)
    assert (first.x, second.x) == (1, 1)


def test_the_parallel_of_a_library_class_leaves_it_usable():
    items = collections.UserList([1.0])
    assert jit(lambda: isinstance(type("New", (), {})(), collections.UserList) or items[0])() == 1
    assert not isinstance(type("New", (), {})(), collections.UserList)
