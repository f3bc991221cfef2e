import collections
import dataclasses

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tracejit.tracing import trees

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    item: object


def _nodes(children):
    return st.one_of(
        st.lists(children, max_size=3),
        st.lists(children, max_size=3).map(tuple),
        st.dictionaries(st.text(max_size=2) | st.integers(), children, max_size=3),
        st.builds(Point, children, children),
        st.builds(Box, children),
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.recursive(st.integers() | st.none() | st.text(max_size=2), _nodes, max_leaves=8))
def test_a_tree_is_built_again_as_it_was(tree):
    leaves, structure = trees.flatten(tree)
    assert repr(structure.build(leaves)) == repr(tree)
    assert len(structure.names()) == len(leaves)


def test_structures_tell_order_and_name_their_leaves():
    leaves, structure = trees.flatten({"b": [Point(1.0, None)], "a": Box(np.ones(2))})
    assert structure.names("p") == ["p.b.0.x", "p.a.item"] and len(leaves) == 2
    assert trees.flatten({"a": 1, "b": 2})[1] != trees.flatten({"b": 2, "a": 1})[1]
