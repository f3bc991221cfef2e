"""Small models, written in ONNX's text syntax."""

import numpy as np
import onnx
from onnx import numpy_helper, parser


def build(text, opset=18, **initializers):
    """`text` is a graph without its name, and perhaps functions of the domain `local`."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = parser.parse_model(f"{header} model {text}")
    for name, array in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def saved(folder, model):
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def linear(batch="batch"):
    weights = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
    text = f"(float[{batch}, 3] x) => (float[{batch}, 4] y) {{ y = Gemm<transB = 1>(x, w, b) }}"
    return build(text, w=weights, b=np.arange(4, dtype=np.float32))


def with_external_data(folder, model):
    """The model as it is saved in `folder`, with its initializers in weights.bin."""
    path = folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return onnx.load(path, load_external_data=False)
