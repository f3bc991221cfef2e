"""The inequalities that hold at a point of a program, and what follows from them.

A bound is found by Fourier-Motzkin elimination, youngest atom first. The search has a fixed budget,
so an analysis takes linear time. Running out of it loses precision, never truth.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tracejit.ranges.forms import (
    Atom,
    Claim,
    Form,
    Interval,
    Junction,
    between,
    equal,
    limits,
    negated,
)

_ELIMINATIONS = 24  # in the search for one bound
_FACTS_PER_ATOM = 6
_DEEPEST_INFERENCE = 6  # of facts that follow from a new one


class Facts:
    def __init__(self) -> None:
        self._changes: list[tuple[Any, ...]] = []
        self._named: dict[Hashable, Any] = {}
        self._budget = 0

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget at its end all that was learned in the block."""
        start, changes = len(self._changes), self._changes
        try:
            yield
        finally:
            while len(changes) > start:
                changed, *before = changes.pop()
                if isinstance(changed, Atom):
                    changed.low, changed.high, changed.facts, changed.cases = before
                else:
                    changed.pop(before[0], None)

    def remember(self, table: dict[Any, Any], key: Hashable, item: Any) -> None:
        """Put an item in a table until the end of the scope."""
        table[key] = item
        self._changes.append((table, key))

    def named(self, key: Hashable, make: Callable[[], Form]) -> Form:
        """What `make` gave for an equal key, so that a repeated computation is one unknown."""
        if key not in self._named:
            self.remember(self._named, key, make())
        return self._named[key]

    def exact(self, form: Form, dtype: np.dtype[Any]) -> Form:
        """What an integer of this dtype holds after a computation of `form` that wraps around."""
        room = limits(dtype)
        if form.rough().within(room):
            return form
        if not form.terms:
            return Form((form.offset - room.low) % (room.high - room.low + 1) + room.low)
        if self.holds(between(form, room)):
            return form
        return self.named((form, dtype), lambda: Form.unknown(room))

    def interval(self, form: Form) -> Interval:
        if not any(atom.facts for atom, _ in form.terms):
            return form.rough()
        return Interval(-self._highest(-form, None), self._highest(form, None))

    def decide(self, claim: Claim) -> bool | None:
        """Whether it is true, if that is known."""
        if self.holds(claim):
            return True
        return False if self.holds(negated(claim)) else None

    def holds(self, claim: Claim) -> bool:
        """Whether it is known to be true."""
        if isinstance(claim, bool):
            return claim
        if isinstance(claim, Form):
            low, high = claim.rough()
            return low >= 0 or (high >= 0 and self._highest(-claim, 0) <= 0)
        if claim.both:
            return self.holds(claim.first) and self.holds(claim.second)
        if claim in self._named or self.holds(claim.second):
            return True
        with self.scope():
            self.assume(negated(claim.second))
            return self.holds(claim.first)

    def limit_for(self, claim: Form, atom: Atom) -> int | None:
        """A number such that the claim would hold if `atom` were no greater, if one is found."""
        found, pending = [], [claim]
        for _ in range(_ELIMINATIONS):
            if not pending or not (form := pending.pop()).terms:
                continue
            (youngest, coefficient), rest = form.terms[0], Form(form.offset, form.terms[1:])
            if youngest is atom and coefficient < 0:
                found.append(rest.rough().low // -coefficient)
            elif youngest.serial > atom.serial:
                pending.append(rest + coefficient * (youngest.low, youngest.high)[coefficient < 0])
                for fact in youngest.facts:
                    if (factor := fact.terms[0][1]) * coefficient > 0:
                        pending.append(form * abs(factor) - fact * abs(coefficient))
        return max(found, default=None)

    def assume(self, claim: Claim, depth: int = _DEEPEST_INFERENCE) -> None:
        if isinstance(claim, Form):
            self._add(claim, depth)
        elif isinstance(claim, Junction) and claim.both:
            self.assume(claim.first, depth)
            self.assume(claim.second, depth)
        elif isinstance(claim, Junction):
            for one, other in ((claim.first, claim.second), (claim.second, claim.first)):
                if _is_plainly_false(one):
                    self.assume(other, depth)
            self.remember(self._named, claim, True)

    def _add(self, fact: Form, depth: int) -> None:
        if not fact.terms or not depth or fact.rough().low >= 0:
            return
        (atom, coefficient), rest = fact.terms[0], Form(fact.offset, fact.terms[1:])
        self._changes.append((atom, atom.low, atom.high, atom.facts, atom.cases))
        reach = self._highest(rest, None) // abs(coefficient)
        if coefficient > 0:
            atom.low = max(atom.low, -reach)
        else:
            atom.high = min(atom.high, reach)
        if rest.terms and fact not in atom.facts:
            # The first facts of an atom define it, and the latest are the likeliest to matter.
            kept = atom.facts
            atom.facts = (
                (*kept, fact) if len(kept) < _FACTS_PER_ATOM else (*kept[:2], *kept[3:], fact)
            )
            self._add(rest + coefficient * (atom.high if coefficient > 0 else atom.low), depth - 1)
        for (_, value), (claim, other) in zip(atom.cases, atom.cases[::-1], strict=True):
            low, high = value.rough()
            if high < atom.low or atom.high < low:
                atom.cases = ()
                self.assume(claim, depth - 1)
                self.assume(equal(Form(0, ((atom, 1),)), other), depth - 1)
                break

    def _highest(self, form: Form, goal: int | None) -> int:
        """An upper bound. The search ends as soon as it has one that is at most `goal`."""
        self._budget = _ELIMINATIONS
        return self._search(form, goal)

    def _search(self, form: Form, goal: int | None) -> int:
        best = form.rough().high
        if not self._budget or (goal is not None and best <= goal):
            return best
        if not any(atom.facts for atom, _ in form.terms):
            return best
        self._budget -= 1
        atom, coefficient = form.terms[0]
        for fact in reversed(atom.facts):
            opposite = fact.terms[0][1]
            if opposite * coefficient < 0:
                scale = abs(opposite)
                wanted = None if goal is None else scale * goal + scale - 1
                found = self._search(form * scale + fact * abs(coefficient), wanted)
                best = min(best, found // scale)
                if goal is not None and best <= goal:
                    return best
        extreme = coefficient * (atom.high if coefficient > 0 else atom.low)
        return min(best, self._search(Form(form.offset + extreme, form.terms[1:]), goal))


def _is_plainly_false(claim: Claim) -> bool:
    if isinstance(claim, Junction):
        parts = _is_plainly_false(claim.first), _is_plainly_false(claim.second)
        return any(parts) if claim.both else all(parts)
    return not claim if isinstance(claim, bool) else claim.rough().high < 0
