"""`Variable` and `Parameter`: an array that records what is done with it, and its gradient."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, Self, TypeVar, cast

import numpy as np

from tracejit.graph import Graph
from tracejit.ops.devices import on_host
from tracejit.ops.primitive import Array
from tracejit.tracing.core.refusal import refuse
from tracejit.variable import history, views
from tracejit.variable.escapes import escaped
from tracejit.variable.history import Node, Reference, is_recording, leaf, recording
from tracejit.variable.holder import View, dense_copy, float_array
from tracejit.variable.operators import Operators
from tracejit.variable.views import Order

Subclass = TypeVar("Subclass", bound="Variable")


class Variable(Operators):
    """Holds a copy of `data`, in which integers become float64.

    Operators, NumPy's functions, `nn` and `custom_vjp` functions give new Variables, which know
    how they were made. `backward` gives a `grad` to each Variable that they were made from.
    """

    __slots__ = ("_grad", "_is_grad_partial")

    def __init__(self, data: Any, name: str | None = None) -> None:
        self._start(float_array(data), name)

    def _start(self, array: Array, name: str | None) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"name must be a string or None, not {type(name).__name__}")
        self.name, self._is_result, self._is_scalar, self._storage = name, False, False, None
        self._grad: Variable | None = None
        self._is_grad_partial = False
        self._restart(array)

    @staticmethod
    def _result(node: Node, index: int, is_scalar: bool = False, order: Order = None) -> Variable:
        result = object.__new__(Variable)
        result.name = result._grad = result._data = result._storage = result._view = None
        result._reference, result._is_result, result._is_scalar = (node, index), True, is_scalar
        result._order, result._is_grad_partial = order, False
        node.owners.append(weakref.ref(result))
        return result

    @property
    def grad(self) -> Variable | None:
        """The sum of the gradients since `zero_grad`. It has a history, and so a `backward`."""
        if self._is_grad_partial:
            raise TypeError(
                "this Variable was taken for a constant when it became a plain number or array, "
                "as in math.log(v), so its gradient lacks a part. Write np.log(v) to keep that "
                "part, or math.log(v.item()) to drop it."
            )
        return self._grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        if grad is not None:
            grad = grad if isinstance(grad, Variable) else Variable(grad)
            if grad.shape != self.shape:
                raise ValueError(f"a grad of shape {grad.shape} does not fit shape {self.shape}")
        self._grad, self._is_grad_partial = grad, False

    def backward(self) -> None:
        """Add the gradient of the sum of this Variable to the `grad` of each one it came from."""
        if self.dtype.kind not in "fc":
            raise TypeError(f"a Variable of dtype {self.dtype.name} has no gradient")
        reference = self._operand()
        node = reference[0]
        if node.computation is None and not self._is_result:
            self._accumulate(Variable(np.ones_like(self._peek())))
        elif node.computation is None or node.pending:
            raise RuntimeError(
                "backward() needs a recorded result, and this Variable was not recorded: it was "
                "computed under no_grad, or detached, or its data has been written to."
            )
        else:
            for start, owner, gradient in history.differentiate(reference):
                owner._accumulate(self._result(*gradient))
                if escaped and start in escaped:
                    owner._is_grad_partial = True

    def zero_grad(self) -> None:
        self._grad, self._is_grad_partial = None, False

    def detach(self) -> Self:
        """Forget how this Variable was made, so that later gradients stop at it."""
        self._operand()
        self._cut()
        if self._view:
            self._view.is_recorded, self._view.anchor = False, None
        return self

    def to_cuda(self) -> Self:
        """Move the data and the gradient to the current GPU. Gradients flow back over a move."""
        return self._move(to_device=True)

    def to_cpu(self) -> Self:
        """Move the data and the gradient back from a GPU. Gradients flow back over a move."""
        return self._move(to_device=False)

    def __to_graph__(self) -> Graph:
        """The history, for `plot_graph`. The params are the Variables and arrays at its start."""
        self._catch_up()
        node = self._reference[0]
        reference = (leaf(dense_copy(self._peek())), 0) if node.pending else self._reference
        return history.to_graph(reference, self.name)

    def __with_data__(self, data: Any) -> Self:
        twin = restored(type(self), data, self.name)
        twin._attributes().update(self._attributes())
        return twin

    def _attributes(self) -> dict[str, Any]:
        """Those that a subclass has added."""
        return getattr(self, "__dict__", {})

    def _accumulate(self, gradient: Variable) -> None:
        self._is_scalar = False  # `w -= rate * w.grad` must update what is being trained
        while (earlier := self._grad) is not None:
            if earlier.shape != gradient.shape:
                raise ValueError(
                    f"a gradient of shape {gradient.shape} cannot be added to a grad of shape "
                    f"{earlier.shape}. Call zero_grad after giving a Variable data of a new shape."
                )
            total = earlier + gradient
            total._is_scalar = False
            total._peek()  # sums that waited would differ in length, and each be compiled
            if self._grad is earlier:  # if not, another thread has added to it meanwhile
                self._grad = total
                return
        self._grad = gradient

    def _assign(self, new: Operators) -> None:
        view, base = self._view, cast(Variable, self._base)
        if self._is_scalar:
            raise TypeError("a scalar cannot be written to. Assign to the array that it came from.")
        if view and not view.layout.writable:
            raise ValueError("assignment destination is read-only")
        if is_recording.get():
            if any(isinstance(x, Parameter) or x._grad is not None for x in (self, base)):
                raise RuntimeError(
                    "a Variable that collects gradients, or a view of one, cannot be changed in "
                    "place while operations are recorded. Change a copy or its `.data`, or do it "
                    "under no_grad."
                )
            self._replace(new._operand())
        elif view and base._has_history():
            constant = leaf(new._peek().copy()), 0
            with recording(True):  # the other elements keep their history
                base._replace(views.write(base._operand(), base._order, view.layout, constant))
        else:
            self.data[...] = new._peek()

    def _replace(self, new: Reference) -> None:
        """A recorded write to every element."""
        if view := self._view:
            self._write_through(view, new)
        elif self._data is not None:
            self._catch_up()
            if self._data is not None:  # the user still holds it
                self._data[...] = history.value_of(new)
        self._reference, self._is_result = new, True
        new[0].owners.append(weakref.ref(self))
        self._count_write()

    def _write_through(self, view: View, new: Reference) -> None:
        base, anchor = cast(Variable, view.storage.base), cast(Variable | None, view.anchor)
        whole = views.write(self._whole(view), base._order, view.layout, new)
        if anchor is None or anchor._base is not base:
            base._replace(whole)
        else:
            anchor._replace(views.read(whole, base._order, anchor._layout, anchor._kind))
        view.seen, view.is_recorded, view.anchor = view.storage.writes, True, None

    def _successor(self) -> Variable:
        twin = object.__new__(Variable)
        twin.name, twin._grad, twin._view, twin._is_scalar = self.name, None, None, False
        twin._reference, twin._data, twin._storage = self._reference, self._data, self._storage
        twin._is_result, twin._order, twin._is_grad_partial = self._is_result, self._order, False
        return twin

    def _move(self, to_device: bool) -> Self:
        if self._kind.on_device != to_device:
            source, array = self._operand(), _moved(dense_copy(self._peek()), to_device)
            self._restart(array)
            if is_recording.get() and source[0].computation and array.dtype.kind in "fc":
                start = leaf(array)
                self._replace((+self._result(start, 0))._operand())
                _Move(source, start).kept_by = weakref.ref(self), weakref.ref(self._reference[0])
        if self._grad is not None:
            self._grad._move(to_device)
        return self

    def __mirror__(self, read: Any) -> NoReturn:
        refuse(
            "uses a Variable in a function that is traced",
            "Pass its `.data`. A custom_vjp function must take the Variable as an argument.",
        )

    def __copy__(self) -> Self:
        """A copy of a recorded result passes gradients on. Any other is a Variable of its own."""
        twin = self.__with_data__(self._peek())
        twin._is_scalar, twin._order = self._is_scalar, self._copy_order
        if is_recording.get() and self._operand()[0].computation:
            twin._replace(self._operand())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        twin._attributes().update(copy.deepcopy(self._attributes(), memo))
        return twin

    def __reduce__(self) -> Any:
        return restored, (type(self), self._peek(), self.name), self._attributes() or None

    def __repr__(self) -> str:
        prefix = f"{type(self).__name__}("
        contents = np.array2string(on_host(self._peek()), separator=", ", prefix=prefix)
        dtype = "" if self.dtype == np.float64 else f", dtype={self.dtype.name}"
        name = "" if self.name is None else f", name={self.name!r}"
        return f"{prefix}{contents}{dtype}{name})"


class Parameter(Variable):
    """A Variable that is being trained."""

    __slots__ = ()


class _Move:
    """Owns the leaf at which a history goes on from another device, and passes its gradient back.

    `kept_by` is the moved Variable and its node. While it has that node, it gets the gradient too.
    """

    def __init__(self, source: Reference, start: Node) -> None:
        self._source = source
        self.kept_by: tuple[Callable[[], Any], Callable[[], Any]] | None = None
        start.owners[:] = [lambda: self]

    def _accumulate(self, gradient: Variable) -> None:
        source = Variable._result(*self._source)
        seed = leaf(_moved(dense_copy(gradient._peek()), source._kind.on_device))
        with recording(True):
            weighted = source * np.conjugate(Variable._result(seed, 0))
        weighted.backward()
        if is_recording.get():  # only now, so that just a second derivative reaches the seed
            _Move(gradient._reference, seed)
        if self.kept_by:
            moved, node = (reference() for reference in self.kept_by)
            if moved is not None and moved._reference[0] is node:
                moved._accumulate(gradient)


def _moved(array: Array, to_device: bool) -> Array:
    if not to_device:
        return on_host(array)
    from tracejit.runtime.cuda.device import require_cupy  # imports the whole GPU back end

    return require_cupy().asarray(array)


def restored(kind: type[Subclass], data: Array, name: str | None) -> Subclass:
    """A Variable with a copy of exactly this data, which may be a mask or indices.

    The constructor of a subclass, whose parameters are unknown, does not run.
    """
    variable = object.__new__(kind)
    variable._start(dense_copy(data), name)
    return variable
