"""Recognises CuPy's arrays without importing CuPy: if there is one, the user has imported it."""

import sys
from typing import Any

import numpy as np

from tracejit.ops.primitive import Array


def is_device_type(kind: type) -> bool:
    return kind is getattr(sys.modules.get("cupy"), "ndarray", None)


def on_host(x: Any) -> Array:
    """The contents of an array or a number. From a device, this waits and copies."""
    return x.get() if is_device_type(type(x)) else np.asarray(x)
