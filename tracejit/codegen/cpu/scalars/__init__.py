"""Machine code for the table of scalar functions, at any vector width.

Registers go in and a register comes out, and the caller's block gains no label. The code is total:
no bits in any lane trap or give poison. On one machine a lane's result depends neither on the width
nor on the other lanes. Reading order: `vector`, `emitter`, `instructions`, then the families.
"""

from tracejit.codegen.cpu.scalars.emitter import emit_conversion, emit_function

__all__ = ["emit_conversion", "emit_function"]
