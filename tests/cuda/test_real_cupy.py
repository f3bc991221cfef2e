"""What can be checked against CuPy itself with no driver: its names, its arrays and its NVRTC.

`TRACEJIT_TEST_CUPY` names a folder that holds CuPy, which `make test-slow` installs apart from the
other packages. Each test runs in a process of its own, since the others use the stand-in.
"""

import os
import subprocess
import sys
import textwrap

import pytest

FOLDER = os.environ.get("TRACEJIT_TEST_CUPY")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not FOLDER, reason="run by `make test-slow`")]


def run(script):
    start = f"import sys; sys.path.append({FOLDER!r})\n"
    start += "import cupy as cp, numpy as np, pytest, tracejit as tj\n"
    subprocess.run([sys.executable, "-c", start + textwrap.dedent(script)], check=True)


def test_its_functions_of_every_kind_trace_like_numpys():
    run("""
        import cupyx.scipy.special, scipy.special
        from cupy import exp, matmul

        def loss(xp, special, exp, matmul, x):
            counts = xp.zeros(3, dtype=xp.float32)
            xp.add.at(counts, xp.array([0, 0]), 1)
            parts = [matmul(x, exp(x)), xp.linalg.norm(x), xp.fft.rfft(x).real[1], xp.r_[x, 1][3]]
            return sum(parts) + special.logsumexp(special.erf(x) * counts)

        x = np.arange(1.0, 4)
        got = tj.jit(lambda x: loss(cp, cupyx.scipy.special, exp, matmul, x))(x)
        assert got == pytest.approx(loss(np, scipy.special, np.exp, np.matmul, x))
        for impure in (lambda x: cp.random.rand(3), lambda x: cp.cuda.Stream()):
            pytest.raises(tj.TraceError, tj.jit(impure), x)
    """)


def test_its_arrays_are_recognised_and_their_layouts_read():
    run("""
        from tracejit.runtime.executable import fits, layout_of

        memory = cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(4096, 96, None, 0), 0)
        x = cp.ndarray((3, 4), np.dtype(float), memory)
        assert layout_of(x.T) == (cp.ndarray, float, (4, 3), (1, 4)) and fits(x, layout_of(x))
        assert (x[1:].data.ptr, x.data.device_id, type(x[0, 0][()])) == (4128, 0, cp.ndarray)
        with pytest.raises(TypeError, match="`x` is a CuPy array and `y` is a NumPy array"):
            tj.jit(lambda x, y: x + y)(x, np.ones(4))
        if not cp.is_available():
            with pytest.raises(RuntimeError, match="needs an NVIDIA GPU"):
                tj.jit(np.sum)(x)
    """)


def test_its_compiler_gives_a_whole_file_of_machine_code_or_else_ptx():
    run("""
        import struct
        from tracejit.runtime.cuda.device import compile_source

        source = tj.grad(np.prod, backend="cuda").explain(np.ones(9)).source
        code = compile_source(cp.cuda.nvrtc, source, 90)
        starts, sizes = struct.unpack_from("QQ", code, 32), struct.unpack_from("4H", code, 54)
        ends = starts[0] + sizes[0] * sizes[1], starts[1] + sizes[2] * sizes[3]
        assert code[1:4] == b"ELF" and len(code) == max(ends)
        assert b".entry kernel_0" in compile_source(cp.cuda.nvrtc, source, 990)
        with pytest.raises(RuntimeError, match="error: "):
            compile_source(cp.cuda.nvrtc, "nonsense", 90)
    """)


def test_its_idioms_are_traced_and_its_overlaps_seen():
    run("""
        import cupyx
        from tracejit.tracing.capture.devices import _are_separate

        def at(address):
            memory = cp.cuda.UnownedMemory(address, 64, None, 0)
            return cp.ndarray((8,), np.dtype(float), cp.cuda.MemoryPointer(memory, 0))

        assert not cp.may_share_memory(at(4096), at(4152))
        assert not _are_separate([at(4096)], [at(4152)]) and _are_separate([at(4096)], [at(4160)])

        @cp.fuse()
        def square(x):
            return x * x

        def totals(x):
            found = cp.zeros(2)
            cupyx.scatter_add(found, cp.array([0, 0, 1]), cp.fuse(cp.negative)(square(x)))
            return cp.asnumpy(found)

        assert tj.jit(totals)(np.arange(1.0, 4)).tolist() == [-5, -9]
    """)
