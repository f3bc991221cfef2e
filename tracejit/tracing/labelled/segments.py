"""Reductions and running totals of an array whose rows are in groups that data decide."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tracejit.tracing.array import call
from tracejit.tracing.labelled.data import Datum
from tracejit.tracing.labelled.positions import array
from tracejit.tracing.labelled.reductions import complete_sum, neutral, reduced, running


class Groups(NamedTuple):
    """`codes` holds each row's group, or `number`, which is that of the groups, if it has none."""

    codes: Datum
    number: int

    def table(self) -> Any:
        """For each group its rows, padded with -1."""
        return array(self.codes.view(_members, self.number))

    def reduce(self, name: str, x: Any, absent: Any, ddof: Any = 1, min_count: int = 0) -> Any:
        """Along the first axis."""
        if name not in ("sum", "mean", "var", "std", "sem", "count", "min", "max"):
            return self._by_table(name, x, absent, min_count)
        codes, shape = array(self.codes), (self.number + 1, *x.shape[1:])

        def combined(ufunc: Any, start: Any, terms: Any) -> Any:
            total = call(np.full, shape, start, terms.dtype)
            call(
                ufunc.at, total, codes, terms if absent is None else np.where(absent, start, terms)
            )
            return total

        if absent is None or complete_sum(x) is not None:
            absent, count = None, array(self.codes.view(_sizes, self.number))
            count = np.broadcast_to(count[(..., *[None] * (x.ndim - 1))], shape).copy()
        else:
            count = combined(np.add, 0, call(np.ones, x.shape, int))
        if name in ("min", "max"):
            start = neutral(name, x.dtype)
            result, min_count = combined(np.minimum if name == "min" else np.maximum, start, x), 1
        elif name in ("sum", "count"):
            result = count if name == "count" else combined(np.add, 0, x * 1)
        else:
            x = x if x.dtype.kind == "f" else x.astype(float)
            sizes = count.astype(x.dtype)
            result, min_count = combined(np.add, 0, x) / np.maximum(sizes, 1), 1
            if name != "mean":
                squares = combined(np.add, 0, (x - result[codes]) ** 2)
                result, min_count = squares / np.where(sizes > ddof, sizes - ddof, 1), ddof + 1
                result = result / np.maximum(sizes, 1) if name == "sem" else result
                if name != "var":  # the spread of one number is zero nearby too
                    result = np.where(sizes > 1, np.sqrt(np.where(sizes > 1, result, 1)), result)
        result, is_enough = result[:-1], count[:-1] >= min_count
        if name == "count" or (result.dtype.kind != "f" and np.all(is_enough)):
            return result
        return np.where(is_enough, result, np.nan) if min_count > 0 else result

    def _padded(self, x: Any, absent: Any) -> tuple[Any, Any]:
        rows = self.table()
        lacks = (rows < 0)[(..., *[None] * (x.ndim - 1))]
        lacks = np.broadcast_to(lacks, (*rows.shape, *x.shape[1:]))
        return x[rows], lacks if absent is None else lacks | absent[rows]

    def _by_table(self, name: str, x: Any, absent: Any, min_count: int) -> Any:
        padded, lacks = self._padded(x, absent)
        if name not in ("first", "last"):
            return reduced(name, padded, lacks, 1, min_count=min_count)
        step = 1 if name == "first" else -1
        places = np.argmin(lacks[:, ::step], 1, keepdims=True)
        result, is_empty = np.take_along_axis(padded[:, ::step], places, 1)[:, 0], np.all(lacks, 1)
        return (
            np.where(is_empty, np.nan, result)
            if x.dtype.kind == "f" or np.any(is_empty)
            else result
        )

    def accumulate(self, name: str, x: Any, absent: Any) -> Any:
        totals = running(name, *self._padded(x, absent), 1)
        codes, ranks = array(self.codes), array(self.codes.view(_ranks))
        result = self.spread(totals[np.minimum(codes, self.number - 1), ranks], is_spread=True)
        return result if absent is None else np.where(absent, np.nan, result)

    def spread(self, results: Any, is_spread: bool = False) -> Any:
        """For each row, the result of its group."""
        codes = array(self.codes)
        if not self.codes.view(_has, self.number).pinned():
            return results if is_spread else results[codes]
        rows = results if is_spread else results[np.minimum(codes, self.number - 1)]
        return np.where(codes < self.number, rows, np.nan)


def _sizes(codes: Any, number: int) -> Any:
    return np.bincount(codes, minlength=number + 1)


def _has(codes: Any, code: int) -> bool:
    return bool(np.any(codes == code))


def _ranks(codes: Any) -> Any:
    """The place of each row within its group."""
    order = np.argsort(codes, kind="stable")
    ranks = np.empty_like(codes)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return ranks


def _members(codes: Any, count: int) -> Any:
    ranks = _ranks(codes)
    table = np.full((count + 1, ranks.max(initial=0) + 1), -1)
    table[codes, ranks] = np.arange(len(codes))
    return table[:count]


def _first(pair: Any) -> Any:
    return pair[0]


def _second(pair: Any) -> Any:
    return pair[1]


def groups_from(found: Datum) -> Groups:
    return Groups(found.view(_first), found.view(_second).pinned())
