"""Prints expressions, each once in a scope. An index is an `int` where its bounds prove it fits."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tracejit.codegen.cuda.declarations import Named
from tracejit.codegen.cuda.scalars import Scalars, conversion
from tracejit.codegen.cuda.text import Text, index_type, literal, type_name
from tracejit.ops.primitive import INDEX
from tracejit.schedule.loop_ir.expressions import Expression, is_true, linear
from tracejit.schedule.loop_ir.program import Buffer


@dataclass
class Values:
    """One scope of C++. `known` holds what it can name, and `outside` names buffers and counters.

    `length` prints an extent. `promised` has a name and a value for variables that are declared
    only if they are needed.
    """

    text: Text
    scalars: Scalars
    outside: Callable[[Named], str]
    length: Callable[[int], str]
    known: dict[Expression, str]
    promised: Mapping[Expression, tuple[str, str]] = field(default_factory=dict)

    def inner(self) -> Values:
        return replace(self, known=dict(self.known))

    def of(self, root: Expression) -> str:
        """A name or a literal."""
        pending = [root]
        while pending:
            expression = pending[-1]
            if expression not in self.known:
                missing = [e for e in _needs(expression) if e not in self.known]
                if missing:
                    pending.extend(reversed(missing))
                    continue
                self.known[expression] = self._name(expression)
            pending.pop()
        return self.known[root]

    def index(self, index: Expression) -> str:
        """A sum, written out in place."""
        terms, offset = linear(index)
        names = [self.of(term) for term in terms]
        if not _is_narrow(index):
            # Unsigned arithmetic wraps, as NumPy's does, where the sum is not known to fit.
            names = [f"{'i64' if index.bounds else 'u64'}({name})" for name in names]
        parts = list(map(_signed, terms.values(), names))
        if offset or not parts:
            parts.append(_signed(offset))
        text = " ".join(parts)
        text = text[2:] if text.startswith("+") else "-" + text[2:]
        return text if index.bounds else f"i64({text})"

    def place(self, buffer: Buffer, offset: Expression) -> str:
        return f"{self.outside(buffer)}[{self.index(offset)}]"

    def _name(self, expression: Expression) -> str:
        if expression.kind == "constant":
            narrow = _is_narrow(expression)
            return str(expression.data) if narrow else literal(expression.data, expression.dtype)
        if expression in self.promised:
            name, value = self.promised[expression]
            self.text.add(f"const {index_type(expression.extent)} {name} = {value};")
            return name
        if expression.kind == "variable":
            return self.outside(expression)
        type = "int" if _is_narrow(expression) else type_name(expression.dtype)
        return self.text.define(type, self._compute(expression))

    def _compute(self, expression: Expression) -> str:
        kind, operands = expression.kind, expression.operands
        if kind == "affine":
            return self.index(expression)
        if kind == "fetch":
            element, mask = self.place(expression.data, operands[0]), operands[1]
            return element if is_true(mask) else f"{self.known[mask]} ? {element} : 0"
        if kind == "parameter":
            return self.outside(expression.data)
        names = [self.known[operand] for operand in operands]
        if kind == "length":
            return names[0]
        if kind == "convert":
            return conversion(names[0], operands[0].dtype, expression.dtype)
        if kind not in ("quotient", "residue"):
            return self.scalars.call(kind, operands[-1].dtype, names)
        if operands[0].bounds and operands[0].bounds[0] >= 0:
            return f"{names[0]} {'/' if kind == 'quotient' else '%'} {expression.data}"
        return f"{kind}({names[0]}, {expression.data})"


def _signed(factor: int, name: str = "") -> str:
    """A term of a sum, after its sign. With no name it is the constant term."""
    size = f"{abs(factor)}ull" if abs(factor) == 2**63 else str(abs(factor))
    if name:
        size = name if abs(factor) == 1 else f"{size} * {name}"
    return f"{'-' if factor < 0 else '+'} {size}"


def _needs(expression: Expression) -> list[Expression]:
    if expression.kind == "fetch":
        return [*linear(expression.operands[0])[0], expression.operands[1]]
    return list(expression.operands)


def _is_narrow(index: Expression) -> bool:
    """Whether it is held in an `int`, as every partial sum on the way to it can be."""
    if index.dtype != INDEX or not index.bounds:
        return False
    if index.kind == "variable":
        return index_type(index.extent) == "int"
    terms, offset = linear(index)
    sizes = [abs(factor) * max(1, *map(abs, e.bounds or (2**63,))) for e, factor in terms.items()]
    return sum(sizes) + abs(offset) < 2**31
