"""Small random models: one node with drawn settings, between nodes that fit any shape.

Most are valid. ONNX Runtime, which gives the expected results, turns down the others.
"""

import numpy as np
from onnx import TensorProto, defs, helper, numpy_helper

FLOATS, NUMBERS = ["f4", "f4", "f8"], ["f4", "f4", "f8", "i4", "i8", "u1"]
RECIPES = {}


class Draw:
    """Draws the parts of one node. `x` is its first input."""

    def __init__(self, seed, kind, dtypes, ranks):
        self.rng = np.random.default_rng(seed)
        self.opset = self.pick(*[opset for opset in range(11, 23) if defs.has(kind, opset)])
        self.dtype = np.dtype(self.pick(*dtypes))
        self.shape = [self.between(1, 5) for _ in range(self.between(*ranks))]
        self.rank = len(self.shape)
        self.x = self.array(self.shape)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def several(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def flag(self):
        return self.pick(None, 0, 1)

    def factor(self):
        return self.pick(None, 0.25, 1.0, 2.0)

    def axis(self):
        return self.between(-self.rank, self.rank - 1)

    def axes(self):
        chosen = self.rng.permutation(self.rank)[: self.between(1, self.rank)]
        return [int(k) - self.pick(0, self.rank) for k in chosen]

    def array(self, shape):
        """Halves, which gives ties, zeros, and sums with no rounding."""
        values = self.rng.integers(-6, 7, shape)
        return np.asarray(values / 2 if self.dtype.kind == "f" else values).astype(self.dtype)

    def broadcast(self):
        return self.array([self.pick(1, n) for n in self.shape[self.between(0, self.rank) :]])

    def since(self, opset, value):
        return value if self.opset >= opset else None

    def moved(self, opset, name, numbers):
        """The inputs and attributes of a node whose attribute became an input in that opset."""
        if numbers is None or self.opset < opset:
            return [self.x], {name: numbers}
        return [self.x, np.array(numbers, np.int64)], {}


def recipe(names, dtypes=FLOATS, ranks=(1, 4)):
    """The function gives a node's inputs and its attributes, among them a count of `outputs`."""

    def register(function):
        RECIPES.update(dict.fromkeys(names.split(), (function, dtypes, ranks)))
        return function

    return register


@recipe("Abs Neg Sign Relu Identity Shape Size", NUMBERS, (0, 3))
@recipe("Round Floor Ceil Sigmoid Softplus Softsign Tanh Mish HardSwish Gelu Erf", ranks=(0, 3))
def unary(d):
    return [d.x], {}


@recipe("Elu Celu Selu LeakyRelu ThresholdedRelu HardSigmoid")
def activation(d):
    return [d.x], {"alpha": d.factor()}


@recipe("Add Sub Mul Max Min Equal Less GreaterOrEqual", NUMBERS, (0, 3))
@recipe("Sum Mean PRelu", ranks=(0, 3))
def binary(d):
    return [d.x, d.broadcast()], {}


@recipe("Div Mod", NUMBERS)
def division(d):
    divisor = d.broadcast()
    return [d.x, np.where(divisor == 0, 5, divisor).astype(d.dtype)], {}


@recipe("Pow", NUMBERS)
def power(d):
    return [d.x, np.abs(d.broadcast()).astype(d.pick(d.dtype, "i8"))], {}


@recipe("Clip", NUMBERS)
def clip(d):
    return [d.x, d.pick(None, d.array(())), d.pick(None, d.array(()))], {}


@recipe("Cast", NUMBERS)
def cast(d):
    return [d.x], {"to": TensorProto.DataType.Value(d.pick("BOOL", "INT32", "INT64", "DOUBLE"))}


@recipe("Softmax LogSoftmax Hardmax Flatten LpNormalization")
def along_an_axis(d):
    return [d.x], {"axis": d.axis()}


@recipe("ReduceMax ReduceMin ReduceMean ReduceProd ReduceL1 ReduceSumSquare", NUMBERS, (1, 2))
@recipe("ReduceL2 ReduceLogSumExp")
def reduction(d, moved_in=18):
    inputs, axes = d.moved(moved_in, "axes", d.pick(None, d.axes(), d.axes()))
    return inputs, {**axes, "keepdims": d.flag()}


@recipe("ReduceSum", NUMBERS)
def total(d):
    inputs, settings = reduction(d, 13)
    return inputs, {**settings, "noop_with_empty_axes": d.since(13, d.flag())}


@recipe("ArgMax ArgMin", NUMBERS)
def position(d):
    last = d.since(12, d.flag())
    return [d.x], {"axis": d.axis(), "keepdims": d.flag(), "select_last_index": last}


@recipe("CumSum", NUMBERS)
def running(d):
    return [d.x, np.int64(d.axis())], {"exclusive": d.flag(), "reverse": d.flag()}


@recipe("TopK", NUMBERS)
def top(d):
    count = np.array([d.between(0, d.shape[axis := d.axis()])])
    return [d.x, count], {"axis": axis, "largest": d.flag(), "outputs": 2}


@recipe("Slice", NUMBERS)
def slices(d):
    axes = d.axes()
    steps = [d.pick(1, 2, -1, -3) for _ in axes]
    starts, ends = ([d.pick(*range(-6, 7), 2**62, -(2**62)) for _ in axes] for _ in range(2))
    return [d.x, *map(np.array, (starts, ends, axes)), d.pick(None, np.array(steps))], {}


@recipe("Pad", NUMBERS)
def pad(d):
    mode = d.pick(None, "edge", "reflect", d.since(19, "wrap"))
    return [d.x, np.array(d.several(2 * d.rank, -1, 3)), d.pick(None, d.array(()))], {"mode": mode}


@recipe("Split", NUMBERS)
def split(d):
    length, count = d.shape[axis := d.axis()], d.between(1, 3)
    parts = np.diff([0, *sorted(d.several(count - 1, 0, length)), length]).tolist()
    inputs, settings = d.moved(13, "split", parts := d.pick(None, parts))
    equal = None if parts else d.since(18, count)
    return inputs, {**settings, "axis": axis, "num_outputs": equal, "outputs": count}


@recipe("Unsqueeze")
def unsqueeze(d):
    return d.moved(13, "axes", d.axes())


@recipe("Squeeze")
def squeeze(d):
    d.x = d.x[None, ..., None]
    return d.moved(13, "axes", d.pick(None, [0], [-1, 0]))


@recipe("Reshape")
def reshape(d):
    return [d.x, np.array([*[d.pick(0, 1, n) for n in d.shape[1:]], -1])], {}


@recipe("Expand Tile", NUMBERS)
def repeat(d):
    return [d.x, np.array([d.pick(1, 1, n, 2, 0) for n in d.shape])], {}


@recipe("Transpose")
def transpose(d):
    return [d.x], {"perm": d.pick(None, d.rng.permutation(d.rank).tolist())}


@recipe("Concat", NUMBERS)
def concatenate(d):
    d.shape[axis := d.axis()] = d.between(0, 2)
    return [d.x, d.array(d.shape), d.x], {"axis": axis}


@recipe("Trilu", ranks=(2, 3))
def triangle(d):
    return [d.x, d.pick(None, np.int64(d.between(-6, 6)))], {"upper": d.flag()}


@recipe("Gather GatherElements", NUMBERS)
def gather(d):
    length = d.shape[axis := d.axis()]
    places = d.rng.integers(-length, length, [d.between(1, n) for n in d.shape])
    return [d.x, places.astype(d.pick("i4", "i8"))], {"axis": axis}


@recipe("ScatterElements", NUMBERS)
def scatter(d):
    inputs, settings = gather(d)
    reduction = d.since(18, d.pick(None, "add", "mul", "max", "min"))
    return [*inputs, d.array(inputs[1].shape)], {**settings, "reduction": reduction}


@recipe("GatherND", ranks=(2, 4))
def gather_slices(d):
    batch = d.between(0, 1)
    lengths = np.array(d.shape[batch : d.between(batch + 1, d.rank)])
    places = d.rng.integers(-lengths, lengths, (d.shape[0], len(lengths)))
    return [d.x, places], {"batch_dims": batch or None}


@recipe("ScatterND")
def scatter_slices(d):
    lengths = np.array(d.shape[: d.between(1, d.rank)])
    places = d.rng.integers(-lengths, lengths, (3, len(lengths)))
    reduction = d.since(18, d.pick("add", "mul", "max", "min"))
    return [d.x, places, d.array([3, *d.shape[len(lengths) :]])], {"reduction": reduction}


@recipe("OneHot", ["i8", "f4"], (1, 2))
def one_hot(d):
    return [np.trunc(d.x), np.int64(d.between(1, 4)), np.float32([2, 7])], {"axis": d.axis()}


@recipe("Range", ["f4", "i8"])
def steps(d):
    return [d.array(()), d.array(()), d.dtype.type(d.pick(1, -1, 2, -3))], {}


@recipe("MatMul", NUMBERS)
def product(d):
    return [d.x, d.array(d.pick([d.shape[-1]], [d.shape[-1], 2], [1, d.shape[-1], 3]))], {}


@recipe("Gemm", ranks=(2, 2))
def general_product(d):
    flips = {"transA": d.flag(), "transB": d.flag()}
    other = d.array((d.shape[0 if flips["transA"] else 1], 3)[:: -1 if flips["transB"] else 1])
    bias = d.pick(None, d.array(()), d.array(3), d.array((1, 3)))
    return [d.x, other, bias], {**flips, "alpha": d.factor(), "beta": d.factor()}


@recipe("LayerNormalization")
def layer_normalization(d):
    shape = d.shape[(axis := d.axis()) :]
    settings = {"axis": axis, "epsilon": 0.25, "outputs": d.pick(1, 3)}
    return [d.x, d.array(shape), d.pick(None, d.array(shape))], settings


@recipe("InstanceNormalization", ranks=(3, 4))
def by_channel(d, count=2):
    return [d.x, *(np.abs(d.array(d.shape[1])) for _ in range(count))], {"epsilon": 0.25}


@recipe("BatchNormalization", ranks=(2, 4))
def batch_normalization(d):
    return by_channel(d, 4)


@recipe("LRN", ["f4"], (4, 4))
def local_response(d):
    return [d.x], {"size": d.pick(1, 3, 5), "alpha": d.factor(), "bias": d.factor()}


def window(d, most_padding):
    spatial = d.rank - 2
    sizes = [d.between(1, min(n, 3)) for n in d.shape[2:]]
    settings = {"kernel_shape": sizes, "strides": d.pick(None, d.several(spatial, 1, 3))}
    if d.between(0, 2):
        return {**settings, "pads": [d.between(0, most_padding or n - 1) for n in sizes * 2]}
    # With strides longer than the window, ONNX Runtime's "SAME" crops, where others do not pad.
    settings["strides"] = [d.between(1, n) for n in sizes]
    return {**settings, "auto_pad": d.pick("VALID", "SAME_UPPER", "SAME_LOWER")}


@recipe("Conv", ["f4"], (3, 5))
def convolution(d, is_transposed=False):
    settings, channels = window(d, 2), d.shape[1]
    groups, each = d.pick(1, channels), d.between(1, 2)
    first = (channels, each) if is_transposed else (groups * each, channels // groups)
    if "pads" in settings:
        settings["dilations"] = d.pick(None, d.several(d.rank - 2, 1, 2))
    weights = d.array([*first, *settings["kernel_shape"]])
    return [d.x, weights, d.pick(None, d.array(groups * each))], {**settings, "group": groups}


@recipe("ConvTranspose", ["f4"], (3, 4))
def transposed_convolution(d):
    inputs, settings = convolution(d, is_transposed=True)
    extra = [d.between(0, n - 1) for n in settings["strides"] or ()]
    return inputs, {**settings, "output_padding": d.pick(None, extra or None)}


@recipe("LpPool", ["f4"], (3, 5))
def pool(d):
    return [d.x], {**window(d, None), "ceil_mode": d.since(18, d.flag())}


@recipe("MaxPool", ranks=(3, 5))
def max_pool(d):
    inputs, settings = pool(d)
    return inputs, {**settings, "storage_order": d.flag(), "outputs": d.pick(1, 2)}


@recipe("AveragePool", ["f4"], (3, 5))
def average_pool(d):
    inputs, settings = pool(d)
    return inputs, {**settings, "count_include_pad": d.flag()}


@recipe("Resize", ["f4"], (4, 4))
def resize(d):
    places = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    settings = {
        "mode": d.pick(None, "linear", "cubic"),
        "nearest_mode": d.pick(None, "round_prefer_ceil", "floor", "ceil"),
        "coordinate_transformation_mode": d.pick(*places, d.since(19, "half_pixel_symmetric")),
    }
    scales = np.float32([1, 1, d.pick(0.5, 1, 1.25, 2), d.pick(0.5, 1.5, 4)])
    sizes, nothing = np.array([*d.shape[:2], *d.pick([1, 4], [2, 8], [4, 2])]), np.float32([])
    return [d.x, nothing, *d.pick([scales], [nothing, sizes])], settings


def random_model(seed, kind):
    """A model around a node of this kind, and the inputs for it."""
    function, dtypes, ranks = RECIPES[kind]
    d = Draw(seed, kind, dtypes, ranks)
    arrays, settings = function(d)
    settings = {key: item for key, item in settings.items() if item is not None}
    if kind == "Mod":
        settings["fmod"] = 1 if d.dtype.kind == "f" else d.pick(0, 1)
    results = [f"r{k}" for k in range(settings.pop("outputs", 1))]
    names = ["" if array is None else f"a{k}" for k, array in enumerate(arrays)]
    nodes = [helper.make_node("Identity", ["x"], names[:1])]
    initializers = []
    for name, array in zip(names[1:], arrays[1:], strict=True):
        if name:
            tensor = numpy_helper.from_array(np.asarray(array), name)
            if d.between(0, 2):
                initializers.append(tensor)
            else:
                nodes.append(helper.make_node("Constant", [], [name], value=tensor))
    nodes.append(helper.make_node(kind, names, results, **settings))
    nodes.append(helper.make_node(d.pick("Identity", "Transpose"), results[:1], ["y"]))
    x = np.asarray(arrays[0])
    lengths = [d.pick(n, n, f"length{k}", None) for k, n in enumerate(x.shape)]
    given = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), lengths)
    outputs = list(map(helper.make_empty_tensor_value_info, ["y", *results[1:]]))
    graph = helper.make_graph(nodes, "model", [given], outputs, initializers)
    opsets = [helper.make_opsetid("", d.opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), {"x": x}
