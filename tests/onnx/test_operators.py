"""Old opsets and settings that the standard's cases leave out, against ONNX Runtime.

The gradient of each is compared with finite differences of tracejit's own float64 results.
"""

import numpy as np
import onnxruntime
import pytest

import tracejit as tj
from tests.onnx.models import build, saved

generator = np.random.default_rng(0)
SHAPE = (2, 4, 6, 5)
PARAMS = {
    "c": generator.uniform(0.5, 2, 4),
    "w": generator.normal(size=(4, 2, 3, 2)),
    "edge": np.array(0.3),
    "places": generator.integers(-5, 5, (2, 3, 2, 2)),
    "pads": np.array([0, 0, 2, -1, 0, 0, 1, 2]),
    "last": np.array([-1]),
    "low": np.array([-100]),
    "two": np.array([2]),
    "sizes": np.array([2, 4, 9, 3]),
    "rows": np.array([6, 8, 5]),
    "lengths": np.int32([6, 1, 3, 0, 5, 6, 2, 4]),
    "start": generator.normal(size=(2, 8, 2)),
    "peep": generator.normal(size=(2, 6)),
    **{f"w{n}": generator.normal(size=(2, 2 * n, 5)) for n in (1, 3, 4)},
    **{f"r{n}": generator.normal(size=(2, 2 * n, 2)) for n in (1, 3, 4)},
    **{f"b{n}": generator.normal(size=(2, 4 * n)) for n in (1, 3, 4)},
    "grid": generator.uniform(-3, 3, (2, 3, 7, 2)),
    "boxes": np.array([[0.3, 0.4, 3.9, 5.1], [-2.2, 1.1, 7.3, 1.8], [2.1, 2.2, 1.3, 1.4]]),
    "images": np.array([1, 0, 1]),
    "signals": np.array([6, 40, 1]),
    "shifts": generator.normal(size=(2, 24, 3, 2)),
    "theta": generator.normal(size=(2, 2, 3)),
    "whole": np.array(SHAPE),
    "hop": np.array(3),
    "count": np.array(4),
    "image": np.array([3, 5]),
    "block": np.array([2, 4]),
    "codes": generator.integers(-128, 128, (4, 5)).astype(np.int8),
    "yes": np.array(True),
    "large": np.array(50.0),
}
SINGLE = {"scales": np.float32([1, 1, 0.7, 2.5]), "none": np.float32([])}
POOL = "kernel_shape = [3, 2], strides = [2, 2]"
BOTH = 'hidden_size = 2, direction = "bidirectional"'
STEPS = "s = Reshape(x, rows)\n"
PASS = "b (int64 i, bool go, a) => (bool again, next, row)"

NODES = [
    (9, "y = Clip<min = -0.5, max = 0.2>(x)"),
    (11, "y = Softmax(x)"),
    (11, "y = LogSoftmax<axis = 2>(x)"),
    (11, "y = Hardmax<axis = -2>(x)"),
    (13, "y = LogSoftmax<axis = 1>(x)"),
    (11, "u = Unsqueeze<axes = [0, -1]>(x)\ny = Squeeze<axes = [0]>(u)"),
    (11, "u, y = Split<axis = 2, split = [1, 5]>(x)"),
    (11, "u, y = Split<axis = 1>(x)"),
    (11, "y = ReduceSum<axes = [1, -1], keepdims = 0>(x)"),
    (13, "y = ReduceL2<axes = [2]>(x)"),
    (13, "y = ReduceLogSumExp<axes = [0, 2]>(x)"),
    (11, "y = ReduceMax(x)"),
    (11, "y = Dropout<ratio = 0.3>(x)"),
    (11, "y = Clip(x, , edge)"),
    (11, "y = BatchNormalization(x, c, c, c, c)"),
    (11, "y = InstanceNormalization(x, c, c)"),
    (21, "y = GroupNormalization<num_groups = 2>(x, c, c)"),
    (11, "y = LRN<size = 3, alpha = 0.5>(x)"),
    (11, "y = LpNormalization<p = 1, axis = 1>(x)"),
    (11, "y = Conv<group = 2, pads = [0, 1, 2, 0], strides = [2, 1], dilations = [1, 2]>(x, w, c)"),
    (11, 'y = Conv<group = 2, auto_pad = "SAME_UPPER", strides = [2, 3]>(x, w)'),
    (11, "y = ConvTranspose<group = 2, strides = [2, 3], pads = [1, 0, 0, 1]>(x, w, c)"),
    (11, "y = ConvTranspose<strides = [2, 2], dilations = [2, 1], output_padding = [1, 0]>(x, w)"),
    (11, 'y = ConvTranspose<strides = [2, 1], auto_pad = "SAME_LOWER">(x, w)'),
    (11, "y = ConvTranspose<strides = [2, 2], output_shape = [12, 7]>(x, w)"),
    (11, f"y = MaxPool<{POOL}, ceil_mode = 1, pads = [1, 1, 1, 1]>(x)"),
    (12, f"u, k = MaxPool<{POOL}, pads = [1, 0, 1, 1], storage_order = 1>(x)\ny = Cast<to = 1>(k)"),
    (11, f"y = AveragePool<{POOL}, ceil_mode = 1, count_include_pad = 1, pads = [1, 0, 1, 0]>(x)"),
    (11, f'y = AveragePool<{POOL}, auto_pad = "SAME_LOWER">(x)'),
    (18, f"y = LpPool<{POOL}, p = 3, ceil_mode = 1>(x)"),
    (11, 'y = Pad<mode = "reflect">(x, pads)'),
    (11, "y = Pad(x, pads, edge)"),
    (11, "y = Slice(x, low, low, last, last)"),
    (11, "y = Slice(x, last, low, two, last)"),
    (11, "y = GatherElements<axis = 3>(x, places)"),
    (11, "y, k = TopK<axis = 2, largest = 0>(x, two)"),
    (11, 'y = Resize<mode = "linear">(x, none, scales)'),
    (11, 'y = Resize<coordinate_transformation_mode = "asymmetric">(x, none, none, sizes)'),
    (
        13,
        'y = Resize<mode = "cubic", coordinate_transformation_mode = "align_corners">(x, , scales)',
    ),
    (23, "y = Attention<is_causal = 1>(x, x, x)"),
    (11, "u = Selu(x)\nv = Softplus(u)\ny = PRelu(x, v)"),
]
SAMPLERS = [
    f'mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}'
    for mode in ("bilinear", "bicubic", "nearest")
    for padding in ("zeros", "border", "reflection")
    for corners in (0, 1)
]
SLOW_NODES = [
    (14, f"{STEPS}y = LSTM<{BOTH}>(s, w4, r4, b4, lengths, start, start, peep)"),
    (14, f"{STEPS}u, v, y = LSTM<{BOTH}, clip = 0.7>(s, w4, r4, b4, lengths, start, start)"),
    (14, f"{STEPS}u, y = LSTM<{BOTH}, clip = 0.7, input_forget = 1>(s, w4, r4, b4, , , start)"),
    (14, f"{STEPS}y = GRU<{BOTH}, linear_before_reset = 1>(s, w3, r3, b3, lengths, start)"),
    (14, f"{STEPS}u, y = GRU<{BOTH}, clip = 0.7>(s, w3, r3, b3, lengths, start)"),
    (
        14,
        f'{STEPS}y = GRU<{BOTH}, activations = ["HardSigmoid", "Tanh", "Sigmoid", "LeakyRelu"],'
        " activation_alpha = [0.3, 0.1], activation_beta = [0.4]>(s, w3, r3)",
    ),
    (14, f"{STEPS}y = RNN<{BOTH}>(s, w1, r1, b1, lengths, start)"),
    *((16, f"y = GridSample<{settings}>(x, grid)") for settings in SAMPLERS),
    (16, "y = RoiAlign<output_height = 2, output_width = 3>(x, boxes, images)"),
    (11, "y = RoiAlign<output_height = 2, spatial_scale = 0.9>(x, boxes, images)"),
    (11, 'y = RoiAlign<mode = "max", output_width = 2, sampling_ratio = 2>(x, boxes, images)'),
    (17, "s = Reshape(x, signals)\ny = STFT(s, hop, c)"),
    (17, "y = DFT<inverse = 1, axis = 2>(grid, count)"),
    (18, f"{STEPS}y = Col2Im<pads = [1, 0, 2, 3], dilations = [5, 1]>(s, image, block)"),
    (
        22,
        "y = DeformConv<group = 2, offset_group = 2, pads = [1, 0, 0, 1], strides = [2, 3]>"
        "(x, w, shifts, c)",
    ),
    (20, "g = AffineGrid(theta, sizes)\ny = GridSample(x, g)"),
    (12, f"u, k = MaxPool<{POOL}>(x)\ny = MaxUnpool<{POOL}>(u, k, whole)"),
    (11, f"{STEPS}n = Cast<to = 7>(lengths)\ny = ReverseSequence(s, n)"),
    (13, "y = DequantizeLinear<axis = 0>(codes, c)"),
    (13, "m = Greater(x, edge)\nk = NonZero(m)\nt = Transpose(k)\ny = GatherND(x, t)"),
    (
        13,
        "s = SplitToSequence<axis = 3>(x, hop)\nt = SequenceErase(s)\n"
        "y = ConcatFromSequence<axis = 1, new_axis = 1>(t)",
    ),
]
LOOPS = [
    # A fixed count, a count that the data decide, both with and without stacked outputs.
    *(
        f"{outputs} = Loop({limit}, yes, x) <body = {PASS} "
        f"{{ next = {update}\nrow = Sin(a)\n{test} }}>"
        for outputs in ("y, u", "u, y")
        for limit, update, test in [
            ("count", "Mul(a, edge)", "again = Identity(go)"),
            ("", "Add(a, a)", "m = ReduceMax<keepdims = 0>(next)\nagain = Less(m, large)"),
        ]
    ),
    """y = Loop(, yes, x) <body = b (int64 i, bool go, a) => (bool again, next) {
        next = Add(a, a)\nm = ReduceMax<keepdims = 0>(next)\nagain = Less(m, large) }>""",
    # A carry that grows, a slice that the pass decides, a branch, and a loop in a loop.
    """y = Loop(hop, yes, x) <body = b (int64 i, bool go, a) => (bool again, next) {
        s = Sin(a)\nnext = Concat<axis = 0>(s, x)\nagain = Identity(go) }>""",
    f"""u, y = Loop(count, yes, x) <body = {PASS} {{ k = Reshape(i, last)\nnext = Sin(a)
        s = Slice(a, low, k, last)\nrow = ReduceSum(s)\nagain = Identity(go) }}>""",
    f"""u, y = Loop(count, yes, x) <body = {PASS} {{ early = Less(i, hop)
        next = If(early) <then_branch = t () => (p) {{ p = Sin(a) }},
                          else_branch = e () => (q) {{ q = Mul(a, x) }}>
        row = Cos(next)\nagain = Identity(go) }}>""",
    """y = Loop(count, yes, x) <body = b (int64 i, bool go, a) => (bool again, next) {
        again = Identity(go)
        next = Loop(i, yes, a) <body = inner (int64 j, bool on, p) => (bool more, q) {
            more = Identity(on)\nq = Sin(p) }> }>""",
    """u, y = Scan(c, x) <num_scan_inputs = 1, scan_input_axes = [-2], scan_input_directions = [1],
        scan_output_axes = [1], scan_output_directions = [1], body = b (a, s) => (next, row) {
        m = ReduceMean<axes = [0, 2], keepdims = 0>(s)\nnext = Mul(a, m)\nrow = Sin(next) }>""",
]
NODES += [pytest.param(*row, marks=pytest.mark.slow) for row in SLOW_NODES]
NODES += [pytest.param(16, nodes, marks=pytest.mark.slow) for nodes in LOOPS]


@pytest.mark.parametrize(("opset", "nodes"), NODES)
def test_values_and_gradients(opset, nodes, tmp_path):
    def load(kind, dtype):
        params = {k: x.astype(dtype) if x.dtype.kind == "f" else x for k, x in PARAMS.items()}
        words = nodes.replace("(", " ").replace(")", " ").replace(",", " ").split()
        used = {name: x for name, x in {**params, **SINGLE}.items() if name in words}
        model = build(f"({kind}{list(SHAPE)} x) => (y) {{ {nodes} }}", opset, **used)
        return model, tj.onnx.load(saved(tmp_path, model))

    x = np.random.default_rng(1).normal(size=SHAPE)
    (model, graph), single = load("float", np.float32), {"x": x.astype(np.float32)}
    (want,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, single)
    np.testing.assert_allclose(graph.compile()(single)["y"], want, atol=2e-5, strict=True)

    _, graph = load("double", np.float64)
    run = graph.compile("numpy")
    floats = {name: array for name, array in graph.params.items() if array.dtype == np.float64}
    loss = tj.jit(lambda point: np.sum(np.sin(run(point)["y"]), dtype=float), backend="numpy")
    point = {"x": x, **floats}
    gradients = tj.grad(loss, backend="numpy")(point)
    moves = {name: 1e-6 * np.cos(7 * array) for name, array in point.items()}
    high, low = (loss({k: point[k] + sign * moves[k] for k in point}) for sign in (1, -1))
    slope = sum(np.sum(gradients[name] * moves[name]) for name in point)
    assert slope == pytest.approx((high - low) / 2, rel=1e-5, abs=1e-12)
