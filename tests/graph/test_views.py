"""Listings, Graphviz source and `plot_graph`. A script stands in for the `dot` program."""

import re
import sys

import numpy as np
import pytest

import tracejit as tj

W = np.ones((3, 2), np.float32)


@pytest.fixture
def graph():
    return tj.trace(lambda x: np.tanh(2 * x @ W).sum(), np.ones(3, np.float32)).append_backward()


@pytest.fixture
def install_dot(tmp_path, monkeypatch):
    """Empties the PATH, and gives a function that puts a `dot` with this Python code on it."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(code="print(*sys.argv[1:], sys.stdin.read())"):
        (tmp_path / "dot").write_text(f"#!{sys.executable}\nimport sys\n{code}\n")
        (tmp_path / "dot").chmod(0o700)

    return install


def test_the_listing_has_names_types_and_source_lines(graph):
    lines = str(graph).splitlines()
    assert lines[:2] == ["input x: float32[3]", "param W: float32[3, 2]"]
    assert lines[-3:] == [
        "output out: float32[]",
        "output x@GRAD: float32[3]",
        "output W@GRAD: float32[3, 2]",
    ]
    assert any("tanh(" in line and "# test_views.py:" in line for line in lines)
    assert any(line.startswith("W@GRAD: ") and "derivative of" in line for line in lines)
    assert repr(graph) == "<Graph (x: float32[3]) -> 'out', 'x@GRAD', 'W@GRAD'; 1 param>"


def test_the_picture_tells_the_backward_part_apart(graph):
    source = graph.to_dot()
    labels = dict(re.findall(r'(\w+) \[label="(.*?)"', source))
    assert {r"x\nfloat32[3]", r"W@GRAD\nfloat32[3, 2]"} <= set(labels.values())
    assert {end for edge in re.findall(r"(\w+) -> (\w+)", source) for end in edge} == set(labels)
    backward = re.findall(r"node\d+", source.partition("cluster_backward")[2])
    assert backward
    assert not any(labels[vertex].startswith(r"tanh\n") for vertex in backward)
    assert "cluster_backward" not in tj.trace(np.tanh, W).to_dot()


def test_names_stay_text():
    name = 'a"];\n<b>\\N&lt;{0}é'
    graph = tj.trace(lambda p: p[name] * 2, {name: 1.0})
    assert r'label="p.a\"];\\n<b>\\N&amp;lt;{0}é\nfloat64[]"' in graph.to_dot()
    assert str(graph).splitlines()[0] == r'input p.a"];\n<b>\N&lt;{0}é: float64[]'
    assert repr(graph).isprintable()
    assert graph.compile()({f"p.{name}": 2.0}) == {"out": 4.0}


def test_without_the_program_a_dot_path_still_works(graph, install_dot, tmp_path):
    tj.plot_graph(graph, str(tmp_path / "graph.dot"))
    assert (tmp_path / "graph.dot").read_text() == graph.to_dot()
    with pytest.raises(RuntimeError, match="apt install graphviz"):
        tj.plot_graph(graph, tmp_path / "graph.png")
    assert not (tmp_path / "graph.png").exists()
    assert graph._repr_mimebundle_() == {"text/plain": str(graph)}


def test_a_notebook_gets_only_the_ends_of_a_large_graph():
    graph = tj.trace(lambda terms: sum(x * x for x in terms), [W] * 150)
    (text,) = graph._repr_mimebundle_().values()
    lines, whole = text.splitlines(), str(graph).splitlines()
    assert (lines[:50], lines[51:]) == (whole[:50], whole[-50:])
    assert f"{len(whole) - 100} more lines" in lines[50]


def test_without_the_package_the_error_names_the_extra(graph, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ImportError, match=r"tracejit\[plot\]"):
        tj.plot_graph(graph, tmp_path / "graph.svg")


def test_the_suffix_chooses_the_format(graph, install_dot, tmp_path):
    install_dot()
    tj.plot_graph(graph, tmp_path / "graph.PDF")
    assert f"-Tpdf {graph.to_dot()}" in (tmp_path / "graph.PDF").read_text()
    assert "-Tsvg" in graph._repr_mimebundle_()["image/svg+xml"]
    for path, message in ("graph", "must end in a format"), ("graph.docx", "no format 'docx'"):
        with pytest.raises(ValueError, match=message):
            tj.plot_graph(graph, tmp_path / path)
    with pytest.raises(TypeError, match="a Graph or a Variable, not ndarray"):
        tj.plot_graph(W, tmp_path / "graph.svg")


def test_a_failure_of_the_program_leaves_the_old_picture(graph, install_dot, tmp_path):
    install_dot("sys.stdin.read(); sys.exit('out of memory')")
    (tmp_path / "graph.svg").write_text("old")
    with pytest.raises(RuntimeError, match="out of memory"):
        tj.plot_graph(graph, tmp_path / "graph.svg")
    assert (tmp_path / "graph.svg").read_text() == "old"


def test_a_variables_history_is_drawn_with_its_names(tmp_path):
    x, w = tj.Variable(np.ones(3), name='x "raw"'), tj.Parameter(np.ones(3), name="w")
    loss = np.sum(np.tanh(x * w))
    tj.plot_graph(loss, tmp_path / "loss.dot")
    loss.backward()
    tj.plot_graph(w.grad, tmp_path / "gradient.dot")
    forward, backward = ((tmp_path / f"{name}.dot").read_text() for name in ("loss", "gradient"))
    for label in r'"x \"raw\"\nfloat64[3]"', r'"w\nfloat64[3]"', r'"tanh\nfloat64[3]"':
        assert label in forward
    assert "cluster_backward" not in forward
    assert "cluster_backward" in backward
