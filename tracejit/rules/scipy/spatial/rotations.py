"""`Rotation` and `Slerp`, from `scipy.spatial.transform`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy.spatial.transform import Rotation, Slerp

from tracejit.rules.numpy.sorting import element
from tracejit.rules.scipy.objects import StandIn, stands_in, when_traced
from tracejit.rules.scipy.spatial import quaternions
from tracejit.rules.scipy.spatial.quaternions import dot, joined, parts
from tracejit.rules.scipy.special.ufuncs import entry
from tracejit.tracing.array import as_array, call, static
from tracejit.tracing.array.coercion import require


def _ending_in(x: Any, name: str, *shape: int) -> Any:
    x = as_array(x, float)
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"Expected `{name}` to have a shape that ends in {shape}, got {x.shape}.")
    return x


def _radians(angles: Any, degrees: Any) -> Any:
    return np.deg2rad(angles) if degrees else angles


def _real_rotation(q: Any) -> Any:
    return Rotation(q, normalize=False)


@stands_in()
class Turn(StandIn):
    _real = Rotation
    _fields = ("_q",)

    @classmethod
    def _read(cls, item: Any) -> Any:
        q = as_array(item._quat)
        return cls(q[0] if item._single else q)

    def recipe(self) -> tuple[Any, list[Any]]:
        return _real_rotation, [self._q]

    @property
    def single(self) -> bool:
        return not self.shape

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._q.shape[:-1])

    @staticmethod
    def from_quat(quat: Any, *, scalar_first: Any = False) -> Turn:
        return rotation(quat, scalar_first=scalar_first)

    @staticmethod
    def from_matrix(matrix: Any, *, assume_valid: Any = False) -> Turn:
        """SciPy projects any matrix but an orthogonal one, so the slope is the projection's."""
        m = _ending_in(matrix, "matrix", 3, 3)
        if assume_valid:
            return Turn(quaternions.from_orthogonal(m))
        volume = (np.cross(m[..., 0, :], m[..., 1, :]) * m[..., 2, :]).sum(-1)
        require(~(volume <= 0), "Non-positive determinant in a rotation matrix")
        return Turn(quaternions.projected(m))

    @staticmethod
    def from_rotvec(rotvec: Any, degrees: Any = False) -> Turn:
        return Turn(quaternions.from_vector(_radians(_ending_in(rotvec, "rotvec", 3), degrees)))

    @staticmethod
    def from_mrp(mrp: Any) -> Turn:
        p = parts(_ending_in(mrp, "mrp", 3))
        return Turn(joined([*(2 * x for x in p), 1 - dot(p, p)]) / (1 + dot(p, p))[..., None])

    @staticmethod
    def from_euler(seq: Any, angles: Any, degrees: Any = False) -> Turn:
        axes, is_extrinsic = quaternions.euler_axes(seq)
        angles = _radians(_ending_in(call(np.atleast_1d, angles), "angles", len(axes)), degrees)
        turns = list(map(quaternions.about_axis, axes, parts(angles)))
        return Turn(quaternions.chained(turns, is_extrinsic))

    @staticmethod
    def from_davenport(axes: Any, order: Any, angles: Any, degrees: Any = False) -> Turn:
        axes = np.atleast_2d(_ending_in(axes, "axes", 3))
        if order not in ("e", "extrinsic", "i", "intrinsic") or not 1 <= axes.shape[-2] <= 3:
            raise ValueError("Expected up to 3 axes, and the order 'extrinsic' or 'intrinsic'.")
        angles = _ending_in(call(np.atleast_1d, angles), "angles", axes.shape[-2])
        axes = axes / np.linalg.norm(axes, axis=-1, keepdims=True)
        cosines = (axes[..., 1:, :] * axes[..., :-1, :]).sum(-1)
        require(~(abs(cosines) > 1e-7), "Consecutive axes must be orthogonal.")
        turns = quaternions.from_vector(_radians(angles, degrees)[..., None] * axes)
        return Turn(quaternions.chained(list(np.moveaxis(turns, -2, 0)), order[0] == "e"))

    @staticmethod
    def concatenate(rotations: Any) -> Turn:
        if isinstance(rotations, Rotation):
            return Turn(Turn.of(rotations).as_quat())
        if not all(isinstance(item, Rotation) for item in rotations):
            raise TypeError("input must contain Rotation objects only")
        return Turn(np.concatenate([np.atleast_2d(Turn.of(item)._q) for item in rotations]))

    @staticmethod
    def align_vectors(
        a: Any, b: Any, weights: Any = None, return_sensitivity: Any = False
    ) -> tuple[Any, ...]:
        a, b = (np.atleast_2d(_ending_in(x, "a` and `b", 3)) for x in (a, b))
        w = call(np.ones, len(a)) if weights is None else as_array(weights, float)
        if a.shape != b.shape or a.ndim != 2 or w.shape != (len(a),):
            raise ValueError("Expected `a` and `b` of one shape (N, 3), and a weight for each row")
        require(~(w < 0), "`weights` may not contain negative values")
        is_exact = np.isinf(w)
        finite = np.where(is_exact, 0.0, w)
        moments = (finite[:, None] * a).T @ b
        if len(a) == 1 or (weights is not None and is_exact.any()):
            if return_sensitivity:
                raise ValueError("Cannot return sensitivity with an infinite weight or one pair")
            require(is_exact.sum() <= 1, "Only one infinite weight is allowed")
            best = _aligned_first(a, b, finite, np.argmax(is_exact))
        else:
            best = Turn(quaternions.nearest(moments))
        distance = np.linalg.norm(np.sqrt(finite)[:, None] * (a - best.apply(b)))
        if not return_sensitivity:
            return best, distance
        stretch = moments @ best.as_matrix().T
        return best, distance, w.mean() * np.linalg.inv(np.trace(stretch) * np.eye(3) - stretch)

    def as_quat(self, canonical: Any = False, *, scalar_first: Any = False) -> Any:
        q = quaternions.canonical(self._q) if canonical else self._q
        return np.roll(q, 1, -1) if scalar_first else q.copy()

    def as_matrix(self) -> Any:
        return np.stack([*map(joined, quaternions.matrix_rows(self._q))], -2)

    def as_rotvec(self, degrees: Any = False) -> Any:
        vector = quaternions.as_vector(self._q)
        return np.rad2deg(vector) if degrees else vector

    def as_mrp(self) -> Any:
        q = self._q * (1.0 - 2.0 * (self._q[..., 3:] < 0))
        return q[..., :3] / (1 + q[..., 3:])

    def as_euler(self, seq: Any, degrees: Any = False, *, suppress_warnings: Any = False) -> Any:
        angles = quaternions.as_euler(self._q, seq)
        return np.rad2deg(angles) if degrees else angles

    def apply(self, vectors: Any, inverse: Any = False) -> Any:
        v = parts(_ending_in(vectors, "vectors", 3))
        rows = quaternions.matrix_rows(quaternions.inverse(self._q) if inverse else self._q)
        return joined([dot(row, v) for row in rows])

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Rotation):
            return NotImplemented
        return Turn(quaternions.normalised(quaternions.product(self._q, Turn.of(other)._q)))

    def __pow__(self, n: Any, modulus: Any = None) -> Turn:
        if modulus is not None:
            raise NotImplementedError("modulus not supported")
        n = as_array(n, float).reshape(())
        keeps_sign = (abs(n) == 1) & (self._q[..., 3:] < 0)  # SciPy copies or inverts it then
        return Turn(quaternions.from_vector(n * self.as_rotvec()) * (1.0 - 2.0 * keeps_sign))

    def inv(self) -> Turn:
        return Turn(quaternions.inverse(self._q))

    def magnitude(self) -> Any:
        return quaternions.angle_of(self._q)

    def approx_equal(self, other: Any, atol: Any = None, degrees: Any = False) -> Any:
        limit = 1e-8 if atol is None else _radians(atol, degrees)
        return (Turn.of(other) * self.inv()).magnitude() < limit

    def mean(self, weights: Any = None, axis: Any = None) -> Turn:
        q = np.atleast_2d(self._q)
        if not len(q):
            raise ValueError("Mean of an empty rotation set is undefined.")
        w = as_array(1.0 if weights is None else weights, float)
        require(~(w < 0), "`weights` must be non-negative.")
        axes = normalize_axis_tuple(range(q.ndim - 1) if axis is None else static(axis), q.ndim - 1)
        form = ((w[..., None] * q)[..., None] * q[..., None, :]).sum(axes)
        leading = np.linalg.eigh(entry("stop_gradient")(form))[1][..., -1]
        return Turn(quaternions.leading(form, leading))

    def _rows(self) -> Any:
        if self.single:
            raise TypeError("A single rotation has no len(), and is not subscriptable.")
        return self._q

    def __len__(self) -> int:
        return len(self._rows())

    def __bool__(self) -> bool:
        return True

    def __copy__(self) -> Turn:
        return Turn(self._q.copy())

    def __iter__(self) -> Iterator[Turn]:
        return map(Turn, self._rows())

    def __getitem__(self, indexer: Any) -> Turn:
        return Turn(self._rows()[indexer, ...].copy())

    def __setitem__(self, indexer: Any, value: Any) -> None:
        if not isinstance(value, Rotation):
            raise TypeError("value must be a Rotation object")
        self._rows()[indexer] = Turn.of(value)._q


def _aligned_first(a: Any, b: Any, weights: Any, first: Any) -> Turn:
    """One pair is aligned exactly, and a turn about that direction does its best for the rest."""
    sizes = [np.linalg.norm(x[first]) for x in (a, b)]
    require((sizes[0] != 0) & (sizes[1] != 0), "Cannot align zero length primary vectors")
    axis = a[first] / sizes[0]
    tilt = Turn(quaternions.between(axis, b[first] / sizes[1]))
    if len(a) == 1:
        return tilt
    c = tilt.apply(b)
    sine, cosine = np.cross(c, a) @ axis, (c * a).sum(-1) - (c @ axis) * (a @ axis)
    twist = quaternions.from_vector(np.arctan2(weights @ sine, weights @ cosine) * axis)
    return Turn(quaternions.product(twist, tilt._q))


@when_traced(Rotation)
def rotation(quat: Any, normalize: Any = True, copy: Any = True, scalar_first: Any = False) -> Turn:
    q = _ending_in(quat, "quat", 4)
    q = np.roll(q, -1, -1) if scalar_first else q
    return Turn(quaternions.normalised(q) if normalize else q.copy() if copy else q)


@stands_in()
class Path(StandIn):
    _real = Slerp
    _fields = ("times", "timedelta", "rotations", "rotvecs")

    def __call__(self, times: Any) -> Turn:
        t, knots = as_array(times, float), as_array(self.times)
        if t.ndim > 1:
            raise ValueError("`times` must be at most 1-dimensional.")
        require((t >= knots[0]) & (t <= knots[-1]), "Interpolation times must be within the range")
        piece = as_array(np.searchsorted(knots[1:-1], t))
        part = (t - element(knots, piece)) / element(as_array(self.timedelta), piece)
        onward = Turn.from_rotvec(element(as_array(self.rotvecs), piece) * part[..., None])
        return Turn(element(Turn.of(self.rotations)._q, piece)) * onward


@when_traced(Slerp)
def slerp(times: Any, rotations: Any) -> Path:
    if not isinstance(rotations, Rotation):
        raise TypeError("`rotations` must be a `Rotation` instance.")
    times, turns = as_array(times, float), Turn.of(rotations)
    if times.ndim != 1 or turns.shape != times.shape or len(times) < 2:
        raise ValueError("Expected a sequence of at least 2 rotations, and a time for each.")
    require(~(np.diff(times) <= 0), "Times must be in strictly increasing order.")
    return Path(times, np.diff(times), turns[:-1], (turns[:-1].inv() * turns[1:]).as_rotvec())
