"""The manual's code runs, its links lead somewhere, and its reference has every public name."""

import re
import runpy
from pathlib import Path

import pytest

import tracejit as tj

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# The only blocks that are not run: for a page, a text that each of them holds, and the reason.
NOT_RUN = {
    "gpu.md": {"import cupy": "needs a GPU", 'backend="cuda"': "uses the CuPy arrays before it"},
    "graphs.md": {'"classifier.onnx"': "needs the reader's own model"},
}


def read(page):
    return page.read_text(encoding="utf-8")


def python_blocks(page):
    return [block for block in FENCED.finditer(read(page)) if block[1] in ("python", "py")]


def script_of(page):
    """The blocks to run, each at its own line numbers, so that a traceback fits the page."""
    script = ""
    for block in python_blocks(page):
        if not any(text in block[2] for text in NOT_RUN.get(page.name, ())):
            line = block.string.count("\n", 0, block.start(2))
            script += "\n" * (line - script.count("\n")) + block[2]
    return script


def prose_of(page):
    return FENCED.sub("", read(page))


def anchors_of(page):
    """As GitHub names them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"\]\(.*?\)|[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def links_of(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`[^`]*`", "", prose_of(page)))


@pytest.mark.parametrize("page", [*filter(script_of, PAGES)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A real file, since merging branches needs a function's source.
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(script_of(page), encoding="utf-8")
    names = runpy.run_path(str(script), run_name="__main__")

    if page.name == "graphs.md":
        assert list(names["gradients"]) == ["x@GRAD", "w@GRAD"]
    if page.name == "variables.md":
        assert names["x"].grad.item() == 48
    if page.name == "networks.md":
        assert names["restored"]["state"]["step"] == 10


def test_each_exemption_covers_one_block():
    for name, texts in NOT_RUN.items():
        blocks = python_blocks(ROOT / "docs" / name)
        for text in texts:
            assert sum(text in block[2] for block in blocks) == 1, (name, text)


def test_every_relative_link_resolves():
    broken = []
    for page in PAGES:
        for path, anchor in links_of(page):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_readme_links_every_page():
    assert set(PAGES[1:]) <= {ROOT / path for path, _ in links_of(PAGES[0])}


def test_the_reference_has_every_public_name():
    public = set(tj.__all__)
    for module in ("dask", "nn", "onnx", "optim", "tree"):
        public.remove(module)
        public |= {f"{module}.{name}" for name in getattr(tj, module).__all__}
    assert public <= set(re.findall(r"`([\w.]+)", read(ROOT / "docs" / "api.md")))
