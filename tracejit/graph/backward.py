"""Reverse mode on programs: the gradients as further outputs, or as a program of their own.

With static shapes any value can be a residual. With open lengths the residuals must keep their
names from one shape to the next, so only values that the program names are chosen.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

from tracejit import ir, ops
from tracejit.graph.program import Named, Program, Staged, stored
from tracejit.graph.residuals import choose_residuals, needed_nodes
from tracejit.graph.signature import InputType, check_types, distinct, listed
from tracejit.ir import ArrayType, Builder, Node, Shape, Value
from tracejit.ops.primitive import BOOL, is_differentiable
from tracejit.transforms.autodiff.entry import Gradients
from tracejit.transforms.autodiff.kinks import take_sides
from tracejit.transforms.autodiff.repeated_values import record
from tracejit.transforms.autodiff.reverse import Tape
from tracejit.transforms.autodiff.zeros import settled, varying
from tracejit.transforms.subgraphs import dependents


def append(program: Program, no_grad: Iterable[str]) -> Program:
    wanted, loss = _wanted(program, no_grad), program.outputs[0]
    if repeated := [name for name in _gradient_names(wanted) if name in program.outputs]:
        raise ValueError(f"the graph already has the output {listed(repeated)}")
    try:
        example = program.staged_example
    except ValueError:
        pass  # the loss's shape is known only in a call, which then checks it
    else:
        _require_loss(loss, example.values[loss])
    outputs = (*program.outputs, *_gradient_names(wanted))
    return dataclasses.replace(program, emit=partial(_emit_both, program, wanted), outputs=outputs)


def _emit_both(program: Program, wanted: Sequence[str], inputs: Named) -> Named:
    staged = program.stage_here({name: x.type for name, x in inputs.items()}, inputs)
    flags = [name in wanted for name in program.inputs]
    graph = take_sides(staged.graph, flags)
    tape = Gradients(graph, [inputs[name] for name in program.inputs], flags)
    values, loss = dict(zip(staged.names, tape.outputs, strict=True)), program.outputs[0]
    _require_loss(loss, values[loss])
    seed = ops.constant(1, values[loss].dtype)
    return {**values, **_gradients(program, staged, tape, {loss: seed}, wanted)}


def split(program: Program, no_grad: Iterable[str]) -> tuple[Program, Program]:
    wanted = _wanted(program, no_grad)
    joint = _Joint.of(program, program.staged_example, wanted)
    outputs = {joint.values[name]: name for name in reversed(program.outputs)}
    # Where values have several names, take the first: at other shapes the later may differ.
    names = {value: name for name, value in reversed(joint.values.items())}
    names.update({x: name for x, name in outputs.items() if not program.is_open})
    residuals = choose_residuals(
        joint.roots,
        joint.forward,
        joint.seeds.values(),
        outputs,
        names if program.is_open else None,
    )
    if program.is_open:
        first, second = _open_halves(program, joint, [names[x] for x in residuals], wanted)
    else:
        first, second = _static_halves(program, joint, residuals, names)
    # So that forward's whole result, with the inputs that made it, can be passed on.
    ignored = frozenset({*first.inputs, *first.outputs})
    return first, dataclasses.replace(second, ignored=ignored)


class _Joint(NamedTuple):
    """Both passes in one graph. `forward` holds the nodes of the first, in order."""

    inputs: tuple[Value, ...]
    nodes: list[Node]
    forward: dict[Node, None]
    values: dict[str, Value]
    seeds: dict[str, Value]
    gradients: dict[str, Value]
    moving: set[Value]

    @classmethod
    def of(cls, program: Program, staged: Staged, wanted: Sequence[str]) -> "_Joint":
        with Builder() as builder:
            inputs = tuple(builder.add_input(x.type) for x in staged.graph.inputs)
            # Only the backward half gets marks, so that residuals are values with names.
            flags = [name in wanted for name in program.inputs]
            tape = record(take_sides(staged.graph, flags), inputs, flags)
            forward = dict.fromkeys(builder.nodes)
            values = dict(zip(staged.names, tape.outputs, strict=True))
            seeds = {
                name: builder.add_input(values[name].type)
                for name in program.outputs
                if is_differentiable(values[name])
            }
            gradients = _gradients(program, staged, tape, seeds, wanted)
        starts = [x for x, name in zip(inputs, program.inputs, strict=True) if name in wanted]
        moving = dependents(starts, list(forward))
        named = dict(zip(_gradient_names(seeds), seeds.values(), strict=True))
        return cls(inputs, builder.nodes, forward, values, named, gradients, moving)

    @property
    def effects(self) -> list[Node]:
        """Those of the backward pass, such as a check in the user's own rule."""
        return [n for n in self.nodes if n not in self.forward and n.operation.has_effect]

    @property
    def roots(self) -> list[Value]:
        return [*self.gradients.values(), *(x for node in self.effects for x in node.inputs)]

    def emit_backward(self, given: Named, inputs: Named) -> Named:
        """Emit what lies between the `given` values, now `inputs`, and the gradients."""
        marked = varying(
            [inputs[name] for name in given], [x in self.moving for x in given.values()]
        )
        known = dict(zip(given.values(), marked, strict=True))
        values, needed = dict(known), {*needed_nodes(self.roots, known), *self.effects}
        try:
            for node in filter(needed.__contains__, self.nodes):
                results = ir.replay(node, [values[x] for x in node.inputs])
                values.update(
                    (x, y) for x, y in zip(node.outputs, results, strict=True) if x not in known
                )
        except KeyError:
            raise ValueError(
                "the gradients at these shapes need other residuals than the graph was split for;"
                " pass `shapes` to tracejit.onnx.load, and split again"
            ) from None
        return {name: settled(values[x]) for name, x in self.gradients.items()}


def _static_halves(
    program: Program, joint: _Joint, residuals: list[Value], names: Mapping[Value, str]
) -> tuple[Program, Program]:
    names = {**dict(zip(joint.inputs, program.inputs, strict=True)), **names}
    outputs = {name: joint.values[name] for name in program.outputs}
    saved = {}
    for k, value in enumerate(residuals):
        name = names.get(value, f"residual{k}")
        if outputs.get(name) is not value:
            (name,) = distinct([name], [*outputs, *joint.seeds])
        outputs[name] = saved[name] = value
    needed = {*needed_nodes(outputs.values(), ()), *joint.forward}
    nodes = tuple(filter(needed.__contains__, joint.nodes))
    forward = ir.Graph(joint.inputs, nodes, tuple(outputs.values())).pruned()
    given = {**saved, **joint.seeds}
    types = {name: InputType(*value.type) for name, value in given.items()}
    first = stored(forward, list(program.inputs), list(outputs))
    first = dataclasses.replace(first, is_random=program.is_random)
    return first, Program(partial(joint.emit_backward, given), types, tuple(joint.gradients))


def _open_halves(
    program: Program, example: _Joint, residuals: list[str], wanted: Sequence[str]
) -> tuple[Program, Program]:
    shapes = {
        name: f"{name}@SHAPE"
        for name, type in program.inputs.items()
        if type.is_open and name not in residuals
    }
    halves = _OpenHalves(program, residuals, shapes, wanted)
    types = {key: _empty(example.values[name].type) for name, key in shapes.items()}
    types.update({name: value.type for name, value in halves.given(example).items()})
    declared = {name: InputType((None,) * len(x.shape), x.dtype) for name, x in types.items()}
    outputs = tuple(dict.fromkeys([*program.outputs, *residuals, *shapes.values()]))
    first = dataclasses.replace(program, emit=halves.emit_forward, outputs=outputs)
    return first, Program(halves.emit_backward, declared, tuple(example.gradients), example=types)


class _OpenHalves(NamedTuple):
    """The backward half differentiates the whole program again for each set of shapes.

    So an open input that is no residual passes its shape on, as that of an empty array. `shapes`
    has the names of those arrays.
    """

    program: Program
    residuals: list[str]
    shapes: dict[str, str]
    wanted: Sequence[str]

    def given(self, joint: _Joint) -> Named:
        return {**{name: joint.values[name] for name in self.residuals}, **joint.seeds}

    def emit_forward(self, inputs: Named) -> Named:
        empty = {key: ops.zeros(_empty(inputs[name].type)) for name, key in self.shapes.items()}
        return {**self.program.emit(inputs), **empty}

    def emit_backward(self, inputs: Named) -> Named:
        types = {name: self._forward_type(name, inputs) for name in self.program.inputs}
        check_types(self.program.inputs, types)
        joint = _Joint.of(self.program, self.program.stage(types), self.wanted)
        given = self.given(joint)
        expected = {name: InputType(*value.type) for name, value in given.items()}
        check_types(expected, {name: value.type for name, value in inputs.items()})
        return joint.emit_backward(given, inputs)

    def _forward_type(self, name: str, inputs: Named) -> ArrayType:
        """The type that this input of the forward half had, from those of the backward half."""
        if name in self.residuals:
            return inputs[name].type
        shape, dtype = self.program.inputs[name]
        if name in self.shapes:
            shape = inputs[self.shapes[name]].shape[1:]
        return ArrayType(cast(Shape, shape), dtype)


def _empty(type: ArrayType) -> ArrayType:
    return ArrayType((0, *type.shape), BOOL)


def _wanted(program: Program, no_grad: Iterable[str]) -> list[str]:
    skipped = {no_grad} if isinstance(no_grad, str) else set(no_grad)
    if unknown := skipped.difference(program.inputs):
        raise ValueError(
            f"no_grad names {listed(sorted(unknown, key=str))}, but the graph's inputs and params"
            f" are {listed(program.inputs)}"
        )
    return [k for k, type in program.inputs.items() if type.dtype.kind in "fc" and k not in skipped]


def _gradient_names(names: Iterable[str]) -> list[str]:
    return [f"{name}@GRAD" for name in names]


def _require_loss(name: str, loss: Value) -> None:
    if loss.shape or loss.dtype.kind != "f":
        raise TypeError(
            f"append_backward needs a real scalar loss as the first output, but {name!r} is"
            f" {loss.type}; use split_backward for other outputs"
        )


def _gradients(
    program: Program, staged: Staged, tape: Gradients | Tape, seeds: Named, wanted: Sequence[str]
) -> dict[str, Value]:
    totals = tape.backward([seeds.get(name) for name in staged.names])
    found = zip(program.inputs, staged.graph.inputs, totals, strict=True)
    gradients = [total or ops.zeros(x.type) for name, x, total in found if name in wanted]
    return dict(zip(_gradient_names(wanted), gradients, strict=True))
