"""Trees come back as they were saved, and a bad file or a failed save loses nothing."""

import copy
import functools
import io
import json
import os
import re
import sys
import zipfile
from collections import OrderedDict, namedtuple
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracejit as tj
from tracejit.tracing import trees

PINNED = Path(__file__).with_name("format_1.npz")
Layer = namedtuple("Layer", "w b")
EXAMPLES = int(os.environ.get("TRACEJIT_FUZZ", "200"))
fuzzing = settings(max_examples=EXAMPLES, derandomize=True, deadline=None, database=None)


@dataclass(frozen=True, slots=True)
class Doubled:
    size: int

    def __post_init__(self):
        object.__setattr__(self, "size", 2 * self.size)


def sample():
    """What the pinned file holds. Neither may change."""
    return {
        "layers": [Layer(np.arange(6, dtype=np.float32).reshape(2, 3).T, np.zeros((0, 2), ">i2"))],
        "numbers": (True, 2**80, -0.0, float("nan"), 1 - 2j, np.uint8(3), np.array(0.5)),
        3: OrderedDict([("z", None), (("a", 1), b"\0\xff"), ("../é", np.array(["ab", "c"]))]),
        "variables": [tj.Parameter(np.float32([1.5]), "w"), tj.Variable(2)],
        "settings": Doubled(4),
    }


def spelling(tree):
    """Equal for trees with the same classes, order, dtypes and contents."""
    return [(type(node), getattr(node, "dtype", None), repr(node)) for node in trees.walk(tree)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("storage") / "model"


def test_a_tree_comes_back_and_so_does_the_pinned_file(path):
    tj.save(sample(), str(path))
    assert spelling(tj.load(path)) == spelling(tj.load(PINNED)) == spelling(sample())


def test_numpy_opens_it(path):
    tj.save({"layers": [{"w": np.ones(2)}], "layers.0.w": np.zeros(1), "../up": np.ones(1)}, path)
    with np.load(path, allow_pickle=False) as archive:
        assert archive.files == ["__tracejit__", "layers.0.w", "layers.0.w~1", "-.-up"]
        assert archive["layers.0.w"].tolist() == [1, 1]
        assert json.loads(archive["__tracejit__"].item())["format"] == 1


def test_what_was_shared_stays_shared_and_can_be_trained(path):
    w = tj.Parameter([1.0])
    tj.save([w, w, tj.optim.adam(0.1).init(w.data)], path)
    first, second, state = tj.load(path)
    first.data += 1
    state["mean"] += 1
    assert first is second


def test_a_mask_stays_a_mask(path):
    tj.save(tj.Variable([1, 2]) > 1, path)
    assert repr(tj.load(path)) == "Variable([False,  True], dtype=bool)"


def test_a_class_may_gain_fields_with_defaults(path):
    old = make_dataclass("Run", ["rate"])(0.5), namedtuple("Span", "low high")(1, 2)
    tj.save(old, path)
    run = make_dataclass("Run", ["rate", ("decay", float, 0.0)], slots=True)
    span = namedtuple("Span", "high low step", defaults=[1])
    assert tj.load(path) == (run(0.5, 0.0), span(2, 1, 1))


def test_a_class_that_moved_is_found_unless_that_is_a_guess(path):
    record = {"type": "record", "module": "__main__", "class": "Moved", "fields": [], "items": []}
    write_archive(path, {"format": 1, "tree": record})
    classes = [namedtuple("Moved", [], module="models")]
    assert type(tj.load(path)) is classes[0]
    classes.append(namedtuple("Moved", [], module="others"))
    with pytest.raises(ValueError, match="the one in models or in others"):
        tj.load(path)


def test_a_local_class_is_found_but_a_missing_one_is_not_imported(path):
    @dataclass
    class Local:
        x: float

    tj.save(Local(1.0), path)
    assert tj.load(path) == Local(1.0)
    for module, name in [("this", "Missing"), ("os", "system"), ("subprocess", "Popen")]:
        record = {"type": "record", "module": module, "class": name, "fields": [], "items": []}
        write_archive(path, {"format": 1, "tree": record})
        with pytest.raises(ValueError, match="load imports nothing"):
            tj.load(path)
    assert "this" not in sys.modules


def test_attributes_that_would_be_lost_are_refused(path):
    layer = type("Tagged", (Layer,), {})(1, 2)
    layer.tag = "first"
    with pytest.raises(TypeError, match="further attributes"):
        tj.save(layer, path)


@pytest.mark.parametrize(
    ("bad", "text"), [(print, "is a builtin"), ({1}, "is a set"), (np.array([None]), "has dtype")]
)
def test_what_cannot_be_saved_is_named(bad, text, tmp_path):
    with pytest.raises(TypeError, match=f"`a.0`, which {text}"):
        tj.save({"a": [bad]}, tmp_path / "model")
    assert not os.listdir(tmp_path)


def test_a_cycle_and_a_bad_path_are_refused(tmp_path):
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        tj.save(loop, tmp_path / "model")
    with pytest.raises(ValueError, match="nested more than 100"):
        tj.save(functools.reduce(lambda tree, _: [tree], range(101), 0), tmp_path / "model")
    with pytest.raises(FileNotFoundError, match="no folder"):
        tj.save(1, tmp_path / "missing" / "model")
    with pytest.raises(IsADirectoryError):
        tj.save(1, tmp_path)
    with pytest.raises(FileNotFoundError):
        tj.load(tmp_path / "model")


@pytest.mark.parametrize("failing", ["numpy.lib.format.write_array", "os.fsync", "os.replace"])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_old_file_whole(failing, error, tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise error

    tj.save("old", tmp_path / "model")
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(failing, fail)
        tj.save("new", tmp_path / "model")
    assert (os.listdir(tmp_path), tj.load(tmp_path / "model")) == (["model"], "old")


def test_a_link_and_permissions_are_kept(tmp_path):
    target, link = tmp_path / "model", tmp_path / "latest"
    tj.save("old", target)
    target.chmod(0o600)
    link.symlink_to(target)
    tj.save("new", link)
    assert (link.is_symlink(), tj.load(target)) == (True, "new")
    assert target.stat().st_mode & 0o777 == 0o600


def write_archive(path, manifest, **arrays):
    with path.open("wb") as file:
        np.savez(file, __tracejit__=json.dumps(manifest), **arrays)


ONE_ARRAY = {"format": 1, "tree": {"type": "array", "array": "x"}}


def write_huge_header(path):
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (2**50,)}
    np.lib.format.write_array_header_1_0(header, fields)
    write_archive(path, ONE_ARRAY)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("x.npy", header.getvalue())


@pytest.mark.parametrize(
    ("write", "text"),
    [
        (lambda path: path.write_text("weights"), "not written by tracejit.save"),
        (lambda path: np.savez(path, x=1), "open it with numpy.load"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: write_archive(path, {"format": 2}), "version 2, which is newer"),
        (lambda path: write_archive(path, ONE_ARRAY, x=np.array([None])), "dtype object"),
        (write_huge_header, "the size that its header gives"),
    ],
)
def test_a_foreign_or_newer_file_is_named(write, text, tmp_path):
    write(tmp_path / "other.npz")
    with pytest.raises(ValueError, match=f"other.npz .*{text}"):
        tj.load(tmp_path / "other.npz")


@fuzzing
@given(st.data())
def test_a_truncated_file_says_so(path, data):
    contents = PINNED.read_bytes()
    path.write_bytes(contents[: data.draw(st.integers(0, len(contents) - 1))])
    with pytest.raises(ValueError, match="truncated"):
        tj.load(path)


@fuzzing
@given(st.data())
def test_a_damaged_file_gives_the_same_tree_or_an_error(path, data):
    contents = bytearray(PINNED.read_bytes())
    for _ in range(data.draw(st.integers(1, 3))):
        end = len(contents) - data.draw(st.integers(0, len(contents) - 1))
        contents[max(end - data.draw(st.integers(0, 2)), 0) : end] = data.draw(
            st.binary(max_size=2)
        )
    path.write_bytes(contents)
    try:
        tree = tj.load(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert spelling(tree) == spelling(sample())


def places(node):
    """Each container and key in a manifest."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


@fuzzing
@given(st.randoms(use_true_random=True))
def test_a_changed_manifest_gives_the_tree_that_it_describes_or_a_cause(path, random):
    with np.load(PINNED) as archive:
        arrays = dict(archive)
    manifest = json.loads(arrays.pop("__tracejit__").item())
    for _ in range(random.randint(1, 2)):
        found = list(places(manifest))
        (node, key), (other, other_key) = random.choices(found, k=2)
        strangers = [None, True, -1, 2**70, 0.5, "", "false", "../x", "__tracejit__", [], {}]
        alike = [x[key] for x, k in found if k == key]
        choices = random.choice([strangers, alike, [other[other_key]], None])
        if choices:
            node[key] = copy.deepcopy(random.choice(choices))
        else:
            del node[key]
    write_archive(path, manifest, **arrays)
    try:
        tree = tj.load(path)
    except ValueError as error:
        assert str(path) in str(error)
        assert not re.search("(Key|Attribute|Index|Assertion)Error", str(error))
    else:
        assert_describes(manifest["tree"], tree)


def assert_describes(node, tree):
    classes = {"None": type(None), "array": np.ndarray, "scalar": np.generic}
    if node["type"] in classes:
        assert isinstance(tree, classes[node["type"]])
    elif node["type"] in ("bool", "str"):
        assert (type(tree), tree) == (type(node["value"]), node["value"])
    else:
        assert type(tree).__name__ == node["class" if node["type"] == "record" else "type"]
    if found := trees.items(tree):
        keys, children = found
        order = map(keys.index, node["fields"]) if node["type"] == "record" else range(len(keys))
        for item, position in zip(node["items"], order, strict=True):
            assert_describes(item, children[position])


KEYS = st.none() | st.booleans() | st.integers() | st.text() | st.binary()
TREES = st.recursive(
    KEYS | st.floats() | st.complex_numbers() | st.lists(st.integers(0, 9)).map(np.array),
    lambda parts: st.lists(parts) | st.lists(parts).map(tuple) | st.dictionaries(KEYS, parts),
    max_leaves=8,
)


@settings(fuzzing, max_examples=EXAMPLES // 3)
@given(TREES)
def test_any_tree_comes_back(path, tree):
    tj.save(tree, path)
    assert spelling(tj.load(path)) == spelling(tree)
