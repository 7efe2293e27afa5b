"""Loading a YAML file of settings, within limits that keep a broken one from hanging what reads or quotes it."""

import re
from pathlib import Path

import yaml

from d3gu_ext.data.errors import InputError
from d3gu_ext.data.text import read_text

_MOST_MEGABYTES, _MOST_VALUES, _DEEPEST = 1, 10_000, 20
_LONGEST_VALUE = 3000  # Python refuses to print a much longer number
_NO_TEXT = re.compile(r"[\0\ud800-\udfff]")  # which an escape such as "\0" can spell


def load_yaml(path: Path) -> tuple[object, yaml.Node | None]:
    """The content, and the parser's nodes, in which a repeated key can still be seen."""
    text = read_text(path, _MOST_MEGABYTES)
    try:
        tree = yaml.compose(text, yaml.SafeLoader)
        _check_limits([tree] if tree else [])
        return yaml.safe_load(text), tree
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise InputError(f"{path}{line}: not valid YAML, {getattr(error, 'problem', error)}") from None
    except (LookupError, AttributeError, TypeError):  # how PyYAML fails on `!!bool maybe`
        raise InputError(f"{path}: not valid YAML, a value is not of the type that it is marked as") from None
    except RecursionError:
        raise InputError(f"{path}: not valid YAML, it is nested more than {_DEEPEST} deep") from None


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
