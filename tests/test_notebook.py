"""A notebook in a real Jupyter kernel, whose cells have no files and are run again and again."""

import os
import re
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

pytest.importorskip("ipykernel")
manager = pytest.importorskip("jupyter_client.manager")
pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent


class Notebook:
    def __init__(self, client, folder):
        self.client, self.folder = client, folder

    def outputs(self, cell):
        """What the cell shows, in order, each as a dict by MIME type."""
        shown = []

        def collect(message):
            match message["msg_type"], message["content"]:
                case "stream", {"text": text}:
                    shown.append({"text/plain": text})
                case "display_data" | "execute_result", {"data": data}:
                    shown.append(data)
                case "error", {"ename": name, "evalue": text}:
                    shown.append({"error": f"{name}: {text}"})

        self.client.execute_interactive(cell, output_hook=collect, timeout=180)
        return shown

    def run(self, cell):
        shown = self.outputs(cell)
        assert not [output for output in shown if "error" in output]
        return "".join(output["text/plain"] for output in shown).strip()


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    settings = {"PYTHONPATH": paths, "IPYTHONDIR": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    kernel = manager.KernelManager(ip="127.0.0.1", connection_file=str(folder / "kernel.json"))
    kernel.kernel_spec.argv = [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"]
    kernel.start_kernel(cwd=folder, env={**os.environ, **settings})
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=180)
        notebook = Notebook(client, folder)
        notebook.run("import numpy as np, tracejit as tj\nx = np.arange(-100.0, 200.0)")
        yield notebook
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


# With a branch for each element, this compiles once only if its source is found.
HINGE = """
@tj.grad_jit
def hinge(x):
    total = 0.0
    for v in x:
        if v > 0:
            total += {slope} * v
    return total
"""
USE_HINGE = "print(hinge.grad(x).sum(), hinge.grad(-x).sum(), hinge.grad.cache_info().misses)"


def test_cells_that_are_edited_and_run_again(notebook):
    notebook.run("@tj.jit\ndef outer(x):\n    return gain * inner(x) + Model().offset()")
    for k in (1, 2, 1):
        notebook.run(f"gain = {k}.0")
        notebook.run(f"def inner(x):\n    return x + {k}")
        notebook.run(f"class Model:\n    def offset(self):\n        return {k}00")
        assert float(notebook.run("print(outer(1.0))")) == k * (1 + k) + 100 * k


@pytest.mark.parametrize(
    "magic", ["", "%%time", "%%capture", "%time pass", "await asyncio.sleep(0)"]
)
def test_branches_merge_in_any_kind_of_cell(notebook, magic):
    notebook.run("import asyncio")
    for slope in (2, 3):
        notebook.run(magic + HINGE.format(slope=slope))
        assert notebook.run(USE_HINGE) == f"{199.0 * slope} {100.0 * slope} 1"


def test_a_timed_function_is_not_taken_for_a_later_one_of_its_name(notebook):
    notebook.run("%%time" + HINGE.format(slope=5) + "earlier = hinge")
    notebook.run("%%time" + HINGE.format(slope=6))
    notebook.run("hinge = earlier")
    assert notebook.run(USE_HINGE) == "995.0 500.0 1"


def test_timing_magics(notebook):
    notebook.run("slope = tj.grad(lambda x: np.sum(x**2))")
    assert "Wall time" in notebook.run("%%time\nfirst = slope(x)")
    assert "per loop" in notebook.run("%timeit -n 3 -r 2 slope(x)")
    assert notebook.run("print(first[0], slope.cache_info().misses)") == "-200.0 1"


def test_autoreload(notebook):
    notebook.run("%load_ext autoreload\n%autoreload 2")
    module = notebook.folder / "edited.py"
    for version, slope in enumerate((2, 3, 4), 1):
        module.write_text("import tracejit as tj\n" + HINGE.format(slope=slope))
        os.utime(module, (module.stat().st_mtime + 10 * version,) * 2)
        if version == 1:
            notebook.run("from edited import hinge\ntwice = tj.jit(lambda x: 2 * hinge(x))")
        got = notebook.run("print(hinge.grad(x).sum(), twice(np.ones(2)))")
        assert got == f"{199.0 * slope} {4.0 * slope}"
    notebook.run("%autoreload 0")


LOUD = """
@tj.jit
def loud(x):
    print("sum", x.sum())
    display(2 * x, f"{x[0]:.1f}")
    x += 1
"""


def test_prints_and_displays_come_in_the_cell_of_each_call(notebook):
    notebook.run(LOUD)
    for k in (1, 2):
        assert notebook.run(f"loud(np.array([{k}]))") == f"sum {k}\narray([{2 * k}])'{k}.0'"
    assert notebook.run("loud.cache_info().misses") == "1"


def test_an_error_quotes_the_line_of_its_cell(notebook):
    (shown,) = notebook.outputs("import time\ntj.jit(lambda x: x * time.time())(x)")
    assert shown["error"].startswith("TraceError") and "x * time.time()" in shown["error"]


def test_a_report_shows_as_html(notebook):
    (shown,) = notebook.outputs(
        "display(tj.grad(lambda x: np.sum(np.tanh(x) * (x < 1))).explain(x))"
    )
    sections = dict(re.findall("<summary>(.*?)</summary><pre>([^<]*)</pre>", shown["text/html"]))
    assert "tanh" in sections["Graph"] and "Generated code" in sections


def test_a_graph_shows_as_a_picture_or_else_a_listing(notebook):
    (shown,) = notebook.outputs("tj.trace(np.tanh, x)")
    assert "tanh" in shown["text/plain"]
    assert ("image/svg+xml" in shown) == bool(shutil.which("dot"))
    if shutil.which("dot"):
        assert "tanh" in "".join(ElementTree.fromstring(shown["image/svg+xml"]).itertext())
