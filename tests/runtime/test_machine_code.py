import ctypes

import numpy as np

from tracejit.runtime.cpu import machine_code
from tracejit.runtime.cpu.host import host

HIGH_HALF_FIRST = """
define void @join(ptr %source, ptr %target) {
  %both = alloca [8 x i32], align 64
  %high = getelementptr i32, ptr %both, i64 4
  %first = load <4 x i32>, ptr %source, align 4
  store <4 x i32> %first, ptr %high, align 4
  store <4 x i32> splat (i32 7), ptr %target, align 4
  %second = load <4 x i32>, ptr %source, align 4
  store <4 x i32> %second, ptr %both, align 4
  %whole = load <8 x i32>, ptr %both, align 4
  store <8 x i32> %whole, ptr %target, align 4
  ret void
}
"""


def test_a_stack_array_may_be_filled_from_its_end():
    def build():
        code = machine_code.compile_assembly(HIGH_HALF_FIRST, host())
        return machine_code.link(code, ["join"], {})

    library, x = machine_code.on_compiler_thread(build), np.arange(8, dtype=np.int32)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(library["join"])(*[x.ctypes.data] * 2)
    assert x.tolist() == [7, 7, 7, 7, 0, 1, 2, 3]
