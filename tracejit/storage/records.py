"""Namedtuples and dataclasses: from the names in a file to a class, and from there to an instance.

Only classes that the program has already defined are found, and none of their code runs. A class
may have gained fields since the file was written, if they have plain defaults.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from types import MemberDescriptorType
from typing import Any


class UnknownClassError(Exception):
    """The file holds a namedtuple or a dataclass that the program has not defined."""


def fields_of(kind: Any) -> tuple[str, ...] | None:
    """Those of a namedtuple or a dataclass. One with a finaliser would run code, and has none."""
    if _class_attribute(kind, "__del__"):
        return None
    if issubclass(kind, tuple):
        return _class_attribute(kind, "_fields")
    if _class_attribute(kind, "__dataclass_fields__") is None or issubclass(kind, dict | list):
        return None
    return tuple(field.name for field in dataclasses.fields(kind))


def find_class(module: str, name: str, fields: Sequence[str]) -> type:
    """The newest class of this name that these fields fit, from that module if it has one."""
    named = [kind for kind in _defined_classes() if kind.__qualname__ == name]
    found = [kind for kind in named if _fits(kind, set(fields))]
    if not found:
        raise UnknownClassError(
            f"holds a {module}.{name} with the fields {', '.join(fields)}, and no such namedtuple "
            "or dataclass is defined. Import or define it first: load imports nothing."
        )
    # A class that a script saved from `__main__` is in another module once it is imported.
    by_module = {kind.__module__: kind for kind in found}
    moved = [other for other in by_module if other.split(".")[-1] == module.split(".")[-1]]
    choices = [module] if module in by_module else moved or list(by_module)
    if len(choices) > 1:
        raise UnknownClassError(
            f"holds a {module}.{name}, which could be the one in {' or in '.join(choices)}. "
            "Load it before importing the module that is not meant."
        )
    return by_module[choices[0]]


def build_record(kind: type, contents: Mapping[str, Any]) -> Any:
    lacking = {field: item for field, item in _defaults(kind).items() if field not in contents}
    complete = {**contents, **lacking}
    if issubclass(kind, tuple):
        return tuple.__new__(kind, [complete[field] for field in fields_of(kind) or ()])
    record: Any = object.__new__(kind)
    for field, item in complete.items():
        if type(slot := _class_attribute(kind, field)) is MemberDescriptorType:
            slot.__set__(record, item)
        else:
            object.__getattribute__(record, "__dict__")[field] = item
    return record


def _fits(kind: type, fields: set[str]) -> bool:
    own = fields_of(kind)
    if own is None or not fields.issuperset(set(own) - _defaults(kind).keys()):
        return False
    # An instance of a dataclass may have more attributes than fields, if it has a dict for them.
    takes_more = not issubclass(kind, tuple) and _class_attribute(kind, "__dict__") is not None
    return takes_more or fields.issubset(own)


def _defaults(kind: Any) -> dict[str, Any]:
    if issubclass(kind, tuple):
        return _class_attribute(kind, "_field_defaults") or {}
    fields = dataclasses.fields(kind)
    return {x.name: x.default for x in fields if x.default is not dataclasses.MISSING}


def _class_attribute(kind: type, name: str) -> Any:
    """Unlike getattr, this runs no descriptor and no hook."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def _defined_classes() -> Iterator[type]:
    classes: list[type] = [object]
    for kind in classes:
        classes += type.__subclasses__(kind)
        yield kind
