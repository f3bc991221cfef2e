"""The study of matrix products: tracejit's time over that of NumPy's BLAS, on the same threads."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import tracejit as tj
from bench.findings import Finding, growth
from bench.timing import warm_seconds

SHAPES = 150
FEWEST_TERMS, MOST_TERMS = 10**6, 2 * 10**9
SECONDS_A_PRODUCT = 0.03
FORMS: dict[str, Callable[..., Any]] = {
    "a @ b": lambda a, b: a @ b,
    "a.T @ b": lambda a, b: a.mT @ b,
    "a @ b.T": lambda a, b: a @ b.mT,
    "a.T @ b.T": lambda a, b: a.mT @ b.mT,
    "a.T @ a": lambda a, b: a.mT @ a,
}


class Product(NamedTuple):
    form: str
    dtype: str
    batch: tuple[int, ...]
    m: int
    n: int
    k: int

    def operands(self) -> tuple[np.ndarray, ...]:
        a = (self.k, self.m) if "a.T" in self.form else (self.m, self.k)
        b = (self.n, self.k) if "b.T" in self.form else (self.k, self.n)
        return tuple(np.ones((*self.batch, *shape), self.dtype) for shape in (a, b))

    def __str__(self) -> str:
        return f"{self.form}, {self.dtype}, {' x '.join(map(str, (*self.batch, *self[3:])))}"


def sample() -> Iterator[Product]:
    """Sides from 1 to 4,096, of which a third are powers of two. A fifth have a batch."""
    random = np.random.default_rng(0)
    while True:
        octaves = random.uniform(0, 12, 3)
        m, n, k = (round(2 ** (round(x) if random.random() < 1 / 3 else x)) for x in octaves)
        form, dtype = str(random.choice(list(FORMS))), str(random.choice(["float32", "float64"]))
        batch = (int(random.integers(2, 65)),) if random.random() < 0.2 else ()
        n = m if form == "a.T @ a" else n
        size = math.prod(batch) * max(m * n, n * k, m * k)
        if FEWEST_TERMS < math.prod(batch) * m * n * k < MOST_TERMS and size <= 4096**2:
            yield Product(form, dtype, batch, m, n, k)


def products() -> Iterator[Finding]:
    """BLAS's time and tracejit's, in us. The figure is their ratio."""
    chosen = [product for product, _ in zip(sample(), range(SHAPES), strict=False)]
    # BLAS's threads spin after a call, so all of its products go first.
    theirs = [warm_seconds(FORMS[x.form], x.operands(), SECONDS_A_PRODUCT) for x in chosen]
    time.sleep(0.5)
    for product, before in zip(chosen, theirs, strict=True):
        print(f"measuring {product}", file=sys.stderr, flush=True)
        step, operands = tj.jit(FORMS[product.form]), product.operands()
        if not (step(*operands) == product.k).all():
            sys.exit(f"{product} is wrong")
        after = warm_seconds(step, operands, SECONDS_A_PRODUCT)
        yield growth(str(product), 1e6 * before, 1e6 * after, limit=1.25)
