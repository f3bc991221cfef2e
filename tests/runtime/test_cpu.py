"""A compiled step at its boundary: arguments, failures, threads and long sums."""

import math
import os
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tracejit import ops
from tracejit.ir import ArrayType, build_graph
from tracejit.ops.control import while_loop
from tracejit.runtime.cpu import backend as cpu
from tracejit.runtime.cpu.host import host
from tracejit.runtime.executable import layout_of


def compiled(body, *inputs, **target):
    layouts = [layout_of(x) for x in inputs]
    graph = build_graph(body, [ArrayType(layout.shape, layout.dtype) for layout in layouts])
    return cpu.load(graph, layouts, None, replace(host().target(), **target))


def doubled(x):
    return [ops.apply("add", x, x)]


def total(x):
    return [ops.reduce("add", x, range(x.ndim))]


def test_an_array_of_any_other_layout_is_turned_away():
    x = np.arange(6.0).reshape(2, 3)
    run = compiled(doubled, x)
    unaligned = np.zeros(49, np.uint8)[1:].view(np.float64).reshape(2, 3)
    others = [x.T, np.asfortranarray(x), x[:1], x.ravel(), x[None], x[::-1], unaligned, 1.0, None]
    others += [x.astype(dtype) for dtype in ("f4", "i8", "c8", x.dtype.newbyteorder())]
    assert [run(other) for other in (*others, x.view(np.ma.MaskedArray), x.tolist())] == [None] * 15
    np.testing.assert_array_equal(run(x + 1)[0], 2 * x + 2)


@pytest.mark.parametrize(
    "number", [2.5, -7, 2**61, 1 + 2j, np.float32(2.5), np.int8(-7), np.complex64(3j), np.array(4)]
)
def test_numbers_are_read_by_their_own_type(number):
    run = compiled(doubled, number)
    assert run(number)[0] == number + number
    assert run(np.uint16(1)) is None


def test_an_integer_beyond_64_bits_is_turned_away():
    assert compiled(doubled, 1)(2**63) is None


def test_the_first_failing_check_raises_and_the_step_stays_usable():
    def body(x):
        ops.check(ops.apply("less", x, 10), ValueError, "{} is too large", x)
        ops.check(ops.apply("less", x, 5), IndexError, "never reached first")
        return [x]

    run = compiled(body, 0)
    with pytest.raises(ValueError, match="12 is too large"):
        run(12)
    with pytest.raises(IndexError):
        run(7)
    assert run(3)[0] == 3


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(6_000_001,), (3, 2_000_003), (2_000_003, 3), (2001, 2999)])
def test_long_sums_are_as_accurate_as_pairwise_ones(shape, dtype, threads):
    x = np.full(shape, 0.1, dtype)
    exact = math.prod(shape) * np.longdouble(x.flat[0])
    (got,) = compiled(total, x, threads=threads)(x)
    assert abs(got - exact) <= 10 * np.finfo(dtype).eps * exact


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
def test_compensation_keeps_infinities(special):
    x = np.ones(3_000_000)
    x[5] = special
    np.testing.assert_equal(compiled(total, x)(x)[0], special)


def test_bits_do_not_depend_on_which_threads_are_free():
    x = np.random.default_rng(0).normal(size=400_000)
    run = compiled(total, x, threads=4)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: run(x)[0].tobytes(), range(400)))) == 1


def test_a_forked_child_starts_its_own_workers():
    x = np.ones(1_000_000)
    run = compiled(total, x, threads=2)
    run(x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        right = False
        try:
            right = run(x)[0] == x.size and compiled(doubled, x, threads=2)(x)[0].min() == 2
        finally:
            os._exit(not right)
    assert os.waitpid(child, 0)[1] == 0


def test_a_process_that_can_start_no_thread_still_compiles(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert compiled(doubled, 1.5)(1.5)[0] == 3


def test_a_signal_ends_an_endless_loop():
    def body(x):
        return while_loop(ops.constant(True), lambda ys: (ops.apply("equal", *ys, *ys), ys), [x])

    def interrupt(*_):
        raise KeyboardInterrupt

    run, before = compiled(body, 1.0), signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGUSR1)).start()
            run(1.0)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert np.isnan(run(np.nan)[0])


def test_scratch_that_cannot_be_had_is_a_memory_error():
    def body(x):
        table = ops.cumulative("add", ops.broadcast(x, (2**24, 2**24)), 0)
        return total(ops.cumulative("add", table, 1))

    with pytest.raises(MemoryError, match="scratch"):
        compiled(body, 1.0)(1.0)


def test_a_deep_product_goes_to_blas_and_is_right():
    a, b = (np.random.default_rng(0).normal(size=shape) for shape in ((90, 40), (50, 90)))
    body = lambda a, b: [ops.contract(a, [0, 1], b, [2, 0], [1, 2])]
    run = compiled(body, a, b, library_product_side=1, far_cache_bytes=1024)
    np.testing.assert_allclose(run(a, b)[0], a.T @ b.T, atol=1e-12)


SCATTERED_MEMORY = """
import mmap
import numpy as np
import tracejit as tj

x = np.linspace(0, 1, 40)
tj.jit(np.exp)(x)
kept = [mmap.mmap(-1, 4096) for _ in range(8000)]
for k in range(6):
    holes = []
    for _ in range(6):
        holes.append(mmap.mmap(-1, 4096))
        kept.append(mmap.mmap(-1, 3 << 30, flags=mmap.MAP_PRIVATE, prot=0))
        kept += [mmap.mmap(-1, 4096) for _ in range(600)]
    for hole in holes:
        hole.close()
    function = lambda v: np.exp(v) * k + np.sin(v * 1e20)
    np.testing.assert_allclose(tj.jit(function)(x), function(x))
"""


def test_code_loads_when_the_free_pages_are_gigabytes_apart():
    assert subprocess.run([sys.executable, "-c", SCATTERED_MEMORY]).returncode == 0
