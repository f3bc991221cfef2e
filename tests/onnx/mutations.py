"""Ways to spoil a model. Each takes a `random.Random` and the model, which it changes in place."""

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

from tracejit.onnx.files import parts_of
from tracejit.onnx.operators import EXPANDED, OPERATORS

NUMBERS = [0, 1, -1, 2, -2, 3, 7, -9, 2**45, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 1e-30, 1e30, np.inf, np.nan]
DTYPES = ["?", "u1", "i4", "i8", "u8", "f2", "f4", "f8", "c8"]


def any_of(random, model, kind):
    return random.choice([part for part in parts_of(model) if isinstance(part, kind)] or [kind()])


def central(model):
    """The node that `random_model` drew."""
    return model.graph.node[max(len(model.graph.node) - 2, 0)]


def any_name(random, model):
    return random.choice(["", "absent", "x", *(k for n in model.graph.node for k in n.output)])


def spoil_list(random, items, new):
    place = random.randrange(len(items) + 1)
    items[place : place + random.randint(0, 1)] = [new] * random.choice([0, 1, 1])


def attribute_value(random, model):
    attribute = any_of(random, central(model), AttributeProto)
    if attribute.type == AttributeProto.INTS:
        spoil_list(random, attribute.ints, random.choice(NUMBERS))
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = random.choice(REALS)
    elif attribute.type == AttributeProto.STRING:
        attribute.s = random.choice([b"", b"\xff", b"{0}", b"linear"])
    else:
        attribute.i = random.choice(NUMBERS)


def attribute_kind(random, model):
    attribute = any_of(random, model, AttributeProto)
    match random.randrange(4):
        case 0:
            attribute.type = random.choice(AttributeProto.AttributeType.values())
        case 1:
            attribute.name = random.choice(["", "axis", "use", "x", "value", "pads", "settings"])
        case 2:
            attribute.ref_attr_name = "outer"
        case 3:
            del central(model).attribute[:1]


def operator(random, model):
    central(model).op_type = random.choice(sorted({*OPERATORS, *EXPANDED}))
    del central(model).attribute[random.randint(0, 1) :]


def connection(random, model):
    """Leaves out, adds or reroutes an input or an output, which may make a cycle."""
    node = random.choice([central(model), any_of(random, model, NodeProto)])
    names = random.choice([node.input, node.input, node.output])
    spoil_list(random, names, any_name(random, model))


def tensor_contents(random, model):
    tensor = any_of(random, model, TensorProto)
    shape = random.choice([tuple(tensor.dims), tuple(tensor.dims), (), (0,), (1,), (2, 2)])
    if all(0 <= n < 9 for n in shape):
        numbers = REALS if tensor.data_type == TensorProto.FLOAT else NUMBERS
        array = np.reshape(random.choices([*numbers, *[1] * 9], k=int(np.prod(shape))), shape)
        dtype = "f4" if numbers is REALS else "i8"
        with np.errstate(all="ignore"):
            array = array.astype(random.choice([dtype, dtype, random.choice(DTYPES)]))
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def tensor_header(random, model):
    tensor = any_of(random, model, TensorProto)
    if random.randint(0, 1):
        spoil_list(random, tensor.dims, random.choice(NUMBERS))
    else:
        tensor.data_type = random.randint(-1, 30)


def external_data(random, model):
    tensor = any_of(random, model, TensorProto)
    tensor.data_location = TensorProto.EXTERNAL
    locations = ["model.onnx", "model.onnx", "", ".", "../outside.bin", "a\0", "a" * 300]
    tensor.external_data.add(key="location", value=random.choice(locations))
    size = str(random.choice([*NUMBERS, ""]))
    tensor.external_data.add(key=random.choice(["offset", "length", "other"]), value=size)


def sparse_tensor(random, model):
    values = numpy_helper.from_array(np.float32([1]), random.choice(["a1", "a2", "spare"]))
    places = np.full(random.choice([1, 2, (1, 2), ()]), random.choice([*NUMBERS, 0.5]))
    shape = random.choices(NUMBERS, k=random.randint(0, 2))
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(places), shape)
    model.graph.sparse_initializer.append(sparse)


def declaration(random, model):
    declared = random.choice([*model.graph.input, *model.graph.output])
    match random.randrange(4):
        case 0:
            declared.name = any_name(random, model)
        case 1:
            declared.type.tensor_type.elem_type = random.randint(-1, 30)
        case 2:
            declared.type.tensor_type.shape.dim.add(dim_value=random.choice(NUMBERS))
        case 3:
            model.graph.input.append(declared)


def opset(random, model):
    model.opset_import[0].version = random.choice([*range(-1, 30), 7, 9, 10, 2**40])
    model.ir_version = random.choice([model.ir_version, 0, 3, 99])


def function(random, model):
    """Moves the central node into a function of the model's own, which may call itself."""
    node = central(model)
    inner, node.op_type, node.domain = NodeProto.FromString(node.SerializeToString()), "F", "local"
    del node.attribute[:]
    opsets = [helper.make_opsetid("", random.choice([model.opset_import[0].version, 1, 12]))]
    body = random.choice([[inner], [inner], [node], []])
    made = helper.make_function("local", "F", node.input, node.output, body, opsets)
    model.functions.append(made)
    model.opset_import.add(domain="local", version=1)


MUTATIONS = [attribute_value, tensor_contents, operator] * 3 + [attribute_kind, connection, opset]
MUTATIONS += [tensor_header, external_data, sparse_tensor, declaration, opset, function]
