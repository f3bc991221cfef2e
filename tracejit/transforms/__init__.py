"""Graph-to-graph transforms: derivatives, batching, re-rolling and simplification.

`pipeline` lists the passes. The modules imported here register the rules of control flow and calls.
"""

from tracejit.transforms import calls
from tracejit.transforms.autodiff import control, custom_rules, implicit, repeated_values

__all__ = ["calls", "control", "custom_rules", "implicit", "repeated_values"]
