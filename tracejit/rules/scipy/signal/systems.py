"""The classes of linear time-invariant systems, and their responses in time and frequency."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from scipy import linalg, signal

from tracejit.ir import Value
from tracejit.ops.control import scan
from tracejit.rules.scipy.interpolate.fitting import interpolating_spline
from tracejit.rules.scipy.objects import StandIn, stands_in, when_traced
from tracejit.rules.scipy.signal import forms, responses
from tracejit.tracing.array import ArrayTracer, Tracer, as_array, call
from tracejit.tracing.array.coercion import require
from tracejit.tracing.core.refusal import refuse

# A form goes by the number of its parts.
_FORMS = {2: signal.TransferFunction, 3: signal.ZerosPolesGain, 4: signal.StateSpace}
_NAMES = {2: ("num", "den"), 3: ("zeros", "poles", "gain"), 4: ("A", "B", "C", "D")}
_CONVERSIONS: dict[tuple[int, int], Any] = {
    (2, 3): forms.tf2zpk,
    (2, 4): forms.tf2ss,
    (3, 2): forms.zpk2tf,
    (3, 4): forms.zpk2ss,
    (4, 2): forms.polynomials_of,
    (4, 3): forms.ss2zpk,
}
_CLASSES = {
    (count, time): next(kind for kind in form.__subclasses__() if issubclass(kind, time))
    for count, form in _FORMS.items()
    for time in (signal.lti, signal.dlti)
}


def _real_system(dt: Any, *parts: Any) -> Any:
    return signal.lti(*parts) if dt is None else signal.dlti(*parts, dt=dt)


@stands_in(*_CLASSES.values())
class System(StandIn):
    """In any of the three forms. In continuous time, `dt` is None."""

    _real = signal.lti
    _fields = ("_parts", "dt")

    @classmethod
    def _read(cls, item: Any) -> Any:
        count = next(n for n, form in _FORMS.items() if isinstance(item, form))
        return cls([getattr(item, name) for name in _NAMES[count]], item.dt)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return _CLASSES[len(self._parts), signal.lti if self.dt is None else signal.dlti]

    def recipe(self) -> tuple[Any, list[Any]]:
        return _real_system, [self.dt, *self._parts]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "num" and len(self._parts) == 2:
            return forms.shown(self._parts[0])
        if name in (names := _NAMES[len(self._parts)]):
            return self._parts[names.index(name)]
        if name == "poles":
            is_ratio = len(self._parts) == 2
            return call(np.roots, self._parts[1] if is_ratio else self._in_form(2)[1])
        if name == "zeros":
            return self._in_form(3)[0]
        if name in ("inputs", "outputs"):
            return self._in_form(4)[3].shape[name == "inputs"]
        return super().__getattr__(name)

    def _in_form(self, count: int, **options: Any) -> Any:
        if len(self._parts) == count:
            return self._parts
        return _CONVERSIONS[len(self._parts), count](*self._parts, **options)

    def _converted(self, count: int, **options: Any) -> System:
        parts = self._in_form(count, **options)
        return _system([x.copy() if isinstance(x, np.ndarray) else x for x in parts], self.dt)

    def to_tf(self, **options: Any) -> System:
        return self._converted(2, **options)

    def to_zpk(self, **options: Any) -> System:
        return self._converted(3, **options)

    def to_ss(self) -> System:
        return self._converted(4)

    def to_discrete(self, dt: Any, method: Any = "zoh", alpha: Any = None) -> System:
        parts = forms.discretised(_given(self, False)._in_form(4), dt, method, alpha)
        return _system(System(parts, dt)._in_form(len(self._parts)), dt)

    def output(self, *args: Any, **options: Any) -> Any:
        return (lsim if self.dt is None else dlsim)(self, *args, **options)

    def step(self, *args: Any, **options: Any) -> Any:
        return (step if self.dt is None else dstep)(self, *args, **options)

    def impulse(self, *args: Any, **options: Any) -> Any:
        return (impulse if self.dt is None else dimpulse)(self, *args, **options)

    def freqresp(self, *args: Any, **options: Any) -> Any:
        return (freqresp if self.dt is None else dfreqresp)(self, *args, **options)

    def bode(self, *args: Any, **options: Any) -> Any:
        return (bode if self.dt is None else dbode)(self, *args, **options)

    def _operand(self, other: Any) -> Any:
        """The matrices of a system of the same kind, or of a gain, which has no state."""
        if len(self._parts) != 4:
            raise TypeError("Only a StateSpace has arithmetic.")
        if not isinstance(other, signal.StateSpace):
            d = call(np.atleast_2d, other)
            return np.zeros((0, 0)), np.zeros((0, d.shape[1])), np.zeros((len(d), 0)), d
        if other.dt is not self.dt and (self.dt is None or other.dt != self.dt):
            raise TypeError("Cannot combine systems with different `dt`.")
        return System.of(other)._parts

    def __mul__(self, other: Any) -> System:
        (e, f, g, h), (a, b, c, d) = self._operand(other), self._parts
        if not len(e):
            return _system([a, np.dot(b, other), c, np.dot(d, other)], self.dt)
        both = call(np.block, [[a, b @ g], [np.zeros((len(e), len(a))), e]])
        parts = [both, call(np.vstack, [b @ h, f]), call(np.hstack, [c, d @ g]), d @ h]
        return _system(parts, self.dt)

    def __rmul__(self, other: Any) -> System:
        self._operand(other)
        a, b, c, d = self._parts
        return _system([a, b, np.dot(other, c), np.dot(other, d)], self.dt)

    def __truediv__(self, other: Any) -> System:
        return self * (1 / as_array(other).reshape(()))

    def __neg__(self) -> System:
        return -1.0 * self

    def __add__(self, other: Any) -> System:
        (e, f, g, h), (a, b, c, d) = self._operand(other), self._parts
        if d.shape != h.shape:
            raise ValueError(
                f"Cannot add systems with incompatible dimensions {d.shape}, {h.shape}"
            )
        both = call(linalg.block_diag, a, e)
        return _system([both, call(np.vstack, [b, f]), call(np.hstack, [c, g]), d + h], self.dt)

    __radd__ = __add__

    def __sub__(self, other: Any) -> System:
        return self + -other

    def __rsub__(self, other: Any) -> System:
        return -self + other


def _system(parts: Any, dt: Any) -> System:
    if len(parts) == 2:
        return System(forms.monic(*parts), dt)
    if len(parts) == 3:
        return System([*(call(np.atleast_1d, roots) for roots in parts[:2]), parts[2]], dt)
    if len(parts) != 4:
        raise ValueError("`system` needs to be an instance of `lti` or have 2, 3 or 4 arguments.")
    return System(forms.matrices(*parts), dt)


def _is_system(item: Any) -> bool:
    return isinstance(item, signal.lti | signal.dlti)


def _given(system: Any, is_discrete: bool) -> System:
    if not _is_system(system):
        return _system(system[:-1], system[-1]) if is_discrete else _system(system, None)
    if isinstance(system, signal.dlti) != is_discrete:
        raise AttributeError("This function cannot be used with a system in that kind of time.")
    return System.of(system)


def _construct(count: int, *parts: Any, dt: Any = None) -> System:
    if len(parts) == 1 and _is_system(parts[0]):
        return System.of(parts[0])._converted(count)
    if len(parts) != count:
        raise TypeError(f"a {_FORMS[count].__name__} takes {count} arguments")
    return _system(parts, dt)


when_traced(signal.lti)(lambda *parts: _system(parts, None))
when_traced(signal.dlti)(lambda *parts, dt=True: _system(parts, dt))
for _count, _form in _FORMS.items():
    when_traced(_form)(functools.partial(_construct, _count))


@when_traced(signal.cont2discrete)
def cont2discrete(system: Any, dt: Any, method: Any = "zoh", alpha: Any = None) -> Any:
    if _is_system(system):
        return System.of(system).to_discrete(dt, method, alpha)
    parts = forms.discretised(_system(system, None)._in_form(4), dt, method, alpha)
    if len(system) == 4:
        return *parts, dt
    return *(forms.ss2tf if len(system) == 2 else forms.ss2zpk)(*parts), dt


def _states(a: Any, first: Any, drives: Any) -> Any:
    """`first`, and then `a @ x + drive` for each drive in turn."""

    def advance(carries: list[Value], inputs: list[Value]) -> tuple[list[Value], list[Value]]:
        state = (a @ ArrayTracer(carries[0]) + ArrayTracer(inputs[0])).value
        return [state], [state]

    dtype = np.result_type(a.dtype, first.dtype, drives.dtype)
    first, drives = as_array(first, dtype), as_array(drives, dtype)
    _, (rest,) = scan(advance, [first.value], [drives.value], len(drives))
    return np.concatenate([first[None], ArrayTracer(rest)])


def _start(x0: Any, n: int) -> Any:
    state = call(np.zeros, n, float if x0 is None else np.promote_types(as_array(x0).dtype, float))
    state[...] = 0 if x0 is None else x0
    return state


@when_traced(signal.lsim)
def lsim(system: Any, U: Any, T: Any, X0: Any = None, interp: Any = True) -> tuple[Any, ...]:
    (a, b, c, d), t = map(as_array, _given(system, False)._in_form(4)), call(np.atleast_1d, T)
    if a.dtype.kind not in "fc":
        refuse("simulates a system whose A holds integers, to which SciPy rounds", "Use floats.")
    is_free = U is None or (not isinstance(U, Tracer) and not as_array(U).ndim and U == 0)
    u = call(np.zeros, (len(t), b.shape[1])) if is_free else call(np.atleast_1d, U)
    u = u[:, None] if u.ndim == 1 else u
    if t.ndim != 1 or u.shape != (len(t), b.shape[1]):
        raise ValueError("U must have a row for each element of T, and a column for each input.")
    require(t[0] >= 0, "Initial time must be nonnegative")
    dt, first = t[min(len(t) - 1, 1)] - t[0], _start(X0, len(a))
    require(np.isclose(np.diff(t), dt), "Time steps are not equally spaced.")
    if X0 is not None:
        first = call(linalg.expm, a * t[0]) @ first
    transition, level, ramp = forms.holds(a, b, dt, bool(interp))
    drives = u[:-1] @ level.T + (np.diff(u, axis=0) @ ramp.T if interp else 0)
    x = _states(transition, first, drives).astype(a.dtype)
    y = x @ c.T if is_free else x @ c.T + u @ d.T
    return t, y.squeeze(), x.squeeze()


def _times(a: Any, given: Any, count: Any) -> Any:
    """By default, seven of the slowest time constant."""
    if given is not None:
        return as_array(given)
    rate = abs(call(linalg.eigvals, a).real).min()
    return np.linspace(0.0, 7 / np.where(rate > 0, rate, 1.0), 100 if count is None else count)


@when_traced(signal.step)
def step(system: Any, X0: Any = None, T: Any = None, N: Any = None) -> tuple[Any, ...]:
    system = _given(system, False).to_ss()
    t = _times(system.A, T, N)
    return lsim(system, call(np.ones, t.shape, system.A.dtype), t, X0, False)[:2]


@when_traced(signal.impulse)
def impulse(system: Any, X0: Any = None, T: Any = None, N: Any = None) -> tuple[Any, ...]:
    system = _given(system, False).to_ss()
    start = (system.B if X0 is None else system.B + X0).squeeze()
    return lsim(system, None, _times(system.A, T, N), start, False)[:2]


@when_traced(signal.dlsim)
def dlsim(system: Any, u: Any, t: Any = None, x0: Any = None) -> tuple[Any, ...]:
    system, u = _given(system, True), call(np.atleast_1d, u)
    (a, b, c, d), u = map(as_array, system._in_form(4)), u[:, None] if u.ndim == 1 else u
    if any(m.dtype.kind == "c" for m in (a, b, c, d, u)):
        refuse("passes complex values to dlsim, which drops imaginary parts", "Use lfilter.")
    end = (len(u) - 1) * system.dt if t is None else t[-1]
    count = len(u) if t is None else int(np.floor(end / system.dt)) + 1
    times = call(np.linspace, 0.0, end, count)
    u = u if t is None else interpolating_spline(t, u, 1)(times)
    x = _states(a, _start(x0, len(a)), u[:-1] @ b.T)
    return (times, x @ c.T + u @ d.T, x)[: 3 if len(system._parts) == 4 else 2]


def _each_input(is_step: bool, system: Any, x0: Any = None, t: Any = None, n: Any = None) -> Any:
    system, count = _given(system, True).to_ss(), 100 if n is None else operator.index(n)
    t = call(np.linspace, 0, count * system.dt, count, endpoint=False) if t is None else as_array(t)
    shape = np.ones((len(t), 1)) if is_step else np.eye(len(t), 1)
    runs = [dlsim(system, shape * unit, t, x0) for unit in np.eye(system.inputs)]
    return runs[0][0], tuple(run[1] for run in runs)


dstep = when_traced(signal.dstep)(functools.partial(_each_input, True))
dimpulse = when_traced(signal.dimpulse)(functools.partial(_each_input, False))


def _ratio(system: System) -> tuple[Any, Any]:
    """Roots would have no derivative where they meet."""
    num, den = forms.monic(*system._in_form(2))
    if num.ndim > 1 or (len(system._parts) == 4 and system.inputs != 1):
        raise ValueError("A frequency response requires a single input and a single output.")
    return num, den


@when_traced(signal.freqresp)
def freqresp(system: Any, w: Any = None, n: Any = 10000) -> tuple[Any, Any]:
    system = _given(system, False)
    if len(system._parts) == 3:
        return responses.freqs_zpk(system.zeros, system.poles, system.gain, n if w is None else w)
    return responses.freqs(*_ratio(system), n if w is None else w)


@when_traced(signal.dfreqresp)
def dfreqresp(system: Any, w: Any = None, n: Any = 10000, whole: Any = False) -> tuple[Any, Any]:
    system, w = _given(system, True), n if w is None else w
    if len(system._parts) == 3:
        return responses.freqz_zpk(system.zeros, system.poles, system.gain, w, whole)
    ratio = _ratio(system)
    num, den = (np.pad(c, (max(map(len, ratio)) - len(c), 0)) for c in ratio)
    return responses.freqz(num, den, w, whole)


def _gain_and_phase(h: Any) -> tuple[Any, Any]:
    return 20 * np.log10(abs(h)), np.rad2deg(np.unwrap(np.angle(h)))


@when_traced(signal.bode)
def bode(system: Any, w: Any = None, n: Any = 100) -> tuple[Any, ...]:
    w, h = freqresp(system, w, n)
    return w, *_gain_and_phase(h)


@when_traced(signal.dbode)
def dbode(system: Any, w: Any = None, n: Any = 100) -> tuple[Any, ...]:
    w, h = dfreqresp(system, w, n)
    return w / _given(system, True).dt, *_gain_and_phase(h)
