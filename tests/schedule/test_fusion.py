"""What fuses, judged by the scheduled program for fixed machines."""

import numpy as np
import pytest

import tracejit as tj
from bench.systems.with_tracejit import ScanDialect
from bench.workloads import WORKLOADS
from tracejit.runtime.cpu import backend as cpu
from tracejit.schedule.fuse.fusion import Refusal
from tracejit.schedule.loop_ir.program import Region, Repeat, all_steps
from tracejit.schedule.target import Target

MACHINE = Target(64, 32, threads=2, near_cache_bytes=48 * 1024, far_cache_bytes=2**20)
TARGETS = {
    "AVX-512": MACHINE,
    "AVX2": Target(32, 16, threads=2),
    "NEON": Target(16, 32, threads=2, near_cache_bytes=64 * 1024, far_cache_bytes=2**20),
}
EACH_TARGET = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
MEGABYTE = 10**6


@pytest.fixture
def scheduled(monkeypatch):
    def program_of(function, *args, target=MACHINE):
        programs, schedule = [], cpu.schedule

        def keep(graph, strides, _):
            programs.append(schedule(graph, strides, target))
            return programs[-1]

        with monkeypatch.context() as patch:
            patch.setattr(cpu, "schedule", keep)
            function.explain(*args)
        return programs[-1]

    return program_of


def passes(program):
    steps = all_steps(program.steps)
    return [step for step in steps if isinstance(step, Region) and step.tiles and not step.repacks]


@pytest.mark.parametrize(
    ("name", "most_passes", "megabytes"),
    [
        ("rosenbrock", 2, 1),
        ("logistic_regression", 1, 1),
        ("softmax_cross_entropy", 1, 1),
        ("layer_norm_gelu", 1, 1),
        ("lennard_jones", 1, 1),
        ("gaussian_mixture", 1, 1),
        ("hierarchical_poisson", 1, 1),
        ("power_series", 1, 1),
    ],
)
@EACH_TARGET
def test_value_and_gradient_share_their_passes(scheduled, name, most_passes, megabytes, target):
    loss, args = WORKLOADS[name].build(ScanDialect())
    program = scheduled(tj.value_and_grad(loss), *args, target=target)
    long = [x for x in passes(program) if max(stage.size for stage in x.stages) > 10**4]
    assert 1 <= len(long) <= most_passes
    assert all(region.parts == 2 for region in long)
    assert program.arena_bytes < megabytes * MEGABYTE


def products(region):
    return [stage for stage in region.stages if stage.is_fused and len(stage.variables) > 2]


@EACH_TARGET
def test_attention_keeps_no_score_matrix(scheduled, target):
    loss, args = WORKLOADS["attention"].build(ScanDialect())
    program = scheduled(tj.value_and_grad(loss), *args, target=target)
    assert len([region for region in passes(program) if products(region)]) == 1
    assert program.arena_bytes < 4 * MEGABYTE


@EACH_TARGET
@pytest.mark.parametrize("name", ["matrix_factors", "normalised_convnet"])
def test_heavy_products_fill_their_registers_on_all_threads(scheduled, name, target):
    loss, args = WORKLOADS[name].build(ScanDialect())
    program = scheduled(tj.value_and_grad(loss), *args, target=target)
    for region in passes(program):
        for nest in region.nests:
            if nest.stages[0].is_fused and nest.stages[0].size > 10**8:
                assert np.prod([loop.copies for loop in nest.loops]) >= 8
                assert np.prod([tile.count for tile in region.tiles]) >= region.parts == 2
    assert program.arena_bytes < 50 * MEGABYTE


@EACH_TARGET
def test_small_determinants_fuse_with_their_neighbours(scheduled, target):
    loss, args = WORKLOADS["soft_body"].build(ScanDialect())
    program = scheduled(tj.value_and_grad(loss), *args, target=target)
    assert program.arena_bytes < 4 * MEGABYTE


@EACH_TARGET
def test_nothing_is_copied_between_the_axes_of_a_transform(scheduled, target):
    program = scheduled(
        tj.jit(lambda z: np.fft.fft2(z)), np.ones((3, 64, 60), complex), target=target
    )
    assert not passes(program) and len(program.steps) == 2


def test_a_tall_network_keeps_no_activations(scheduled):
    def loss(weights, x, y):
        return np.mean((np.tanh(np.tanh(x @ weights[0]) @ weights[1]) @ weights[2] - y) ** 2)

    weights = [np.ones((20, 64)), np.ones((64, 64)), np.ones(64)]
    program = scheduled(tj.grad(loss), weights, np.ones((20_000, 20)), np.ones(20_000))
    assert len(passes(program)) == 1
    assert program.arena_bytes < 2 * MEGABYTE


def test_a_pair_matrix_that_is_needed_twice_is_computed_twice(scheduled):
    def loss(x):
        gaps = np.exp(-((x[:, None] - x) ** 2))
        return np.sum(np.sqrt(gaps / gaps.sum()))

    assert scheduled(tj.jit(loss), np.ones(20_000)).arena_bytes < 2 * MEGABYTE


def test_thirty_thousand_atoms_need_no_pair_matrix(scheduled):
    loss, _ = WORKLOADS["lennard_jones"].build(ScanDialect())
    assert scheduled(tj.value_and_grad(loss), np.ones((30_000, 3))).arena_bytes < 10 * MEGABYTE


def test_a_short_last_axis_is_not_the_vector_axis(scheduled):
    program = scheduled(tj.jit(lambda x: np.sqrt(np.sum(x**2, axis=1))), np.ones((50_000, 3)))
    ((nest,),) = (region.nests for region in passes(program))
    assert [(loop.variable.extent, loop.lanes) for loop in nest.loops] == [(50_000, 8)]


def test_a_loop_touches_only_the_elements_that_it_updates(scheduled):
    def loss(x):
        def step(t, y):
            y[t + 1] = np.sin(y[t]) * x[t]
            return y

        return tj.fori_loop(0, len(x) - 1, step, x.copy()).sum()

    program = scheduled(tj.grad(loss), np.ones(10_000))
    loops = [step for step in program.steps if isinstance(step, Repeat)]
    inside = [s for loop in loops for s in all_steps(loop.body) if isinstance(s, Region)]
    assert len(loops) == 2
    assert max(stage.size for region in inside for stage in region.stages) == 1


def test_weights_are_repacked_outside_a_recurrence(scheduled):
    def last_state(w, h):
        return tj.fori_loop(0, 50, lambda t, h: np.tanh(h @ w.T), h)

    program = scheduled(tj.jit(last_state), np.ones((128, 128)), np.ones((64, 128)))
    packs = [s for s in all_steps(program.steps) if isinstance(s, Region) and s.repacks]
    assert packs
    assert all(pack in program.steps for pack in packs)


@pytest.mark.parametrize(
    ("passes", "size", "period"), [(1000, 10, 0), (10**9, 1, 4096), (5000, 10**7, 1)]
)
def test_a_loop_looks_for_ctrl_c_by_how_long_it_runs(scheduled, passes, size, period):
    def iterate(x):
        return tj.fori_loop(0, passes, lambda _, x: np.cos(x), x)

    steps = scheduled(tj.jit(iterate), np.zeros(size)).steps
    assert [step.poll_every for step in steps if isinstance(step, Repeat)] == [period]


@pytest.mark.parametrize(
    ("finish", "refusal"),
    [
        (lambda s: s / s.sum(), Refusal.UNFINISHED),
        (lambda s: s * s[::-1], Refusal.BEYOND_TILE),
        (lambda s: np.diff(s), Refusal.OTHER_AXIS),
        (lambda s: np.cumsum(s), Refusal.IN_ORDER),
        (lambda s: np.bincount(np.arange(5000) // 2, s, 10**6), Refusal.LARGE_SUM),
        (lambda s: s * np.sort(s), Refusal.WAITS),
    ],
)
def test_explain_says_why_fusion_stopped(scheduled, finish, refusal):
    notes = scheduled(tj.jit(lambda x: finish(x.sum(1))), np.ones((5000, 100))).notes
    assert any("test_fusion.py" in note and note.endswith(refusal.value) for note in notes)


@pytest.mark.parametrize("shape", [(3,), (40, 70)])
def test_a_long_region_is_printed_in_pieces(shape):
    moves = (
        lambda x: np.sin(x) + x,
        lambda x: np.tanh(x) + x.mean(axis=-1, keepdims=True),
        lambda x: x / (1 + x * x / 9),
    )
    program = [moves[k] for k in np.random.default_rng(0).integers(3, size=150)]

    def loss(x):
        for move in program:
            x = move(x)
        return x.sum()

    x = np.random.default_rng(1).normal(size=shape)
    compiled, interpreted = (tj.grad(loss, backend=name) for name in ("cpu", "numpy"))
    assert compiled.explain(x).source.count("define internal void @region") > 3
    np.testing.assert_allclose(compiled(x), interpreted(x), rtol=1e-8)
