"""Functions, branches and loops over vectors whose lanes may disagree.

Branches and loops add labels, so they belong inside a function made by `call_function`.
"""

from collections.abc import Callable, Sequence

from tracejit.codegen.cpu.assembly import CodeSection, Register, type_suffix
from tracejit.codegen.cpu.scalars.vector import Vector, select

Body = Callable[..., Vector]


def call_function(
    name: str, body: Body, operands: Sequence[Vector], result: Register, attributes: str
) -> Vector:
    """Call `body` as a function of the module, defined at first use. `result` gives its type."""
    block, last = operands[0].block, operands[-1]
    symbol = f"scalar.{name}.{last.dtype.kind}{type_suffix(last.dtype, last.lanes)}"
    if symbol not in block.module.definitions:
        inner = CodeSection(block.module)
        parameters = [
            Vector(inner, x.register._replace(name=f"%operand{k}")) for k, x in enumerate(operands)
        ]
        inner.add(f"ret {body(*parameters)}")
        header = f"internal {result.type} @{symbol}({', '.join(map(str, parameters))})"
        block.module.define(
            symbol, f"{header} {attributes} nounwind willreturn memory(none)", inner
        )
    name = block.call(symbol, result.type, *[x.register for x in operands])
    return Vector(block, result._replace(name=name))


def _jump(block: CodeSection, prefix: str) -> str:
    """Start a basic block, so that a `phi` can name where control came from."""
    label = block.module.fresh(prefix)
    block.add(f"br label %{label}")
    block.label(label)
    return label


def replace_where(
    needed: Vector, compute: Callable[[], Sequence[Vector]], others: Sequence[Vector]
) -> list[Vector]:
    """`compute()` in the lanes that need it and `others` elsewhere. It runs only if any does."""
    block = needed.block
    start, taken, joined = _jump(block, "test"), *map(block.module.fresh, ("taken", "joined"))
    block.add(f"br i1 {needed.any()}, label %{taken}, label %{joined}")
    block.label(taken)
    merged = [select(needed, x, y) for x, y in zip(compute(), others, strict=True)]
    end = _jump(block, "merged")
    block.add(f"br label %{joined}")
    block.label(joined)
    return [
        x.compute(
            f"phi {x.register.type} [{x.register.name}, %{end}], [{y.register.name}, %{start}]"
        )
        for x, y in zip(merged, others, strict=True)
    ]


def slow_path(needed: Vector, usual: Vector, name: str, body: Body, *operands: Vector) -> Vector:
    """`usual`, with the lanes that need it computed by `body`, out of line."""

    def compute() -> list[Vector]:
        return [call_function(name, body, operands, usual.register, "noinline cold")]

    return replace_where(needed, compute, [usual])[0]


def repeat(step: Callable[[list[Vector]], list[Vector]], state: Sequence[Vector]) -> list[Vector]:
    """Apply `step` to the lanes in which the first of `state` holds, until there is none."""
    block = state[0].block
    start = _jump(block, "enter")
    head = _jump(block, "head")
    merges = block.nested()
    current = [Vector(block, x.register._replace(name=block.module.fresh("%v"))) for x in state]
    body, done = map(block.module.fresh, ("body", "done"))
    block.add(f"br i1 {current[0].any()}, label %{body}, label %{done}")
    block.label(body)
    following = [select(current[0], x, y) for x, y in zip(step(current), current, strict=True)]
    end = _jump(block, "again")
    block.add(f"br label %{head}")
    block.label(done)
    for merged, first, later in zip(current, state, following, strict=True):
        sources = f"[{first.register.name}, %{start}], [{later.register.name}, %{end}]"
        merges.add(f"{merged.register.name} = phi {merged.register.type} {sources}")
    return current
