"""Loading a YAML file of settings, within limits that keep a broken one from hanging what reads or quotes it."""

import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from d3gu_ext.data.errors import InputError
from d3gu_ext.data.text import read_text

_MOST_MEGABYTES, _MOST_VALUES, _DEEPEST = 1, 10_000, 20
_LONGEST_VALUE = 3000  # Python refuses to print a much longer number
_NO_TEXT = re.compile(r"[\0\ud800-\udfff]")  # which an escape such as "\0" can spell

Pairs = list[tuple[str, object]]


def load_yaml(path: Path) -> Pairs:
    """Each value with its dotted key, repeated ones too.

    Values stay text, for each setting to read as its own type. To YAML, the domain 2019_01 is a number, the domain
    2026-03-01 a date, and the seed 010 is 8.
    """
    text = read_text(path, _MOST_MEGABYTES)
    try:
        tree = yaml.compose(text, yaml.SafeLoader)
        _check_limits([tree] if tree else [])
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise InputError(f"{path}{line}: not valid YAML, {getattr(error, 'problem', error)}") from None
    except RecursionError:
        raise InputError(f"{path}: not valid YAML, it is nested more than {_DEEPEST} deep") from None
    if isinstance(tree, yaml.MappingNode):
        return list(_pairs(tree))
    if tree is None or _value(tree) is None:
        return []
    raise InputError(f"{path} must hold lines of `setting: value`")


def _pairs(group: yaml.MappingNode, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, node in group.value:
        key = f"{prefix}{_value(name)}"
        if isinstance(node, yaml.MappingNode) and node.value:
            yield from _pairs(node, f"{key}.")
        else:
            yield key, _value(node)


def _value(node: yaml.Node) -> object:
    if isinstance(node, yaml.MappingNode):
        return dict(_pairs(node))
    if isinstance(node, yaml.SequenceNode):
        return list(map(_value, node.value))
    return None if node.tag.endswith(":null") else node.value


def _check_limits(level: list[yaml.Node]) -> None:
    """An alias counts as a copy, since a few lines of them can stand for billions of values."""
    values = 0
    for _ in range(_DEEPEST):
        below: list[yaml.Node] = []
        for node in level:
            if isinstance(node, yaml.MappingNode):
                below += [part for pair in node.value for part in pair]
            elif isinstance(node, yaml.SequenceNode):
                below += node.value
            elif len(node.value) > _LONGEST_VALUE or _NO_TEXT.search(node.value):
                problem = f"a value must be text of at most {_LONGEST_VALUE:,} characters"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
            if values + len(below) > _MOST_VALUES:
                raise yaml.YAMLError(f"it has more than {_MOST_VALUES:,} values")
        level, values = below, values + len(below)
    if level:
        raise yaml.YAMLError(f"it is nested more than {_DEEPEST} deep")
