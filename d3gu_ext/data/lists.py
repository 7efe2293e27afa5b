"""Data as list files: `<domain>.txt`, or `<domain>_train.txt` and `<domain>_test.txt`, with lines `path label`."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from d3gu_ext.data.errors import InputError, some
from d3gu_ext.data.layout import Known, Labels, Reading, Split, left_out
from d3gu_ext.data.list_paths import locator
from d3gu_ext.data.text import read_lines, read_text
from d3gu_ext.data.tree import IMAGE_SUFFIXES, visible

_LINE = re.compile(r"""(?P<quote>["']?)(?P<path>.*[^\s,;])(?P=quote)[\s,;]+"?(?P<label>[0-9]{1,9})(\.0)?"?""")
_IMAGE = f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
_LOOKS_LIKE_A_LINE = re.compile(rf"""{_IMAGE}["']?[ \t,;]+"?\d+(\.0)?["\s,;]*$""".encode(), re.I | re.M)
_NAMES_A_FILE = re.compile(rf"{_IMAGE}|([/\\]|\.\w).*[ \t,;]\d+\s*$".encode(), re.I | re.M)
_MOST_MEGABYTES, _LONGEST_LINE = 1000, 4096
_CLASSES, _MOST_MEGABYTES_OF_CLASSES = "classes.txt", 20

ListFiles = dict[str, dict[str, Path]]  # domain, then "train", "test", "val" or "" for no suffix


def find_lists(folder: Path) -> ListFiles:
    """The text files that list images; among such, empty ones too, to be refused later."""
    files: ListFiles = {}
    for path in _text_files(folder):
        domain, _, part = path.stem.rpartition("_")
        if not domain or part.lower() not in ("train", "test", "val"):
            domain, part = path.stem, ""
        files.setdefault(domain, {})[part.lower()] = path
    lists = {name for name, parts in files.items() if any(_lists_images(path, name) for path in parts.values())}
    empty = {name for name, parts in files.items() if lists and not any(path.stat().st_size for path in parts.values())}
    return {name: parts for name, parts in files.items() if name in lists | empty}


def other_text_files(folder: Path) -> list[str]:
    """A note on the text files that are no lists."""
    lists = {path for parts in find_lists(folder).values() for path in parts.values()}
    others = [path.name for path in _text_files(folder) if path not in lists]
    return left_out(others, "text file", "without lines of an image's path and then a label")


def read_lists(root: Path, folder: Path, domains: Sequence[str], known: Known) -> Reading:
    """The lists in `folder`, of images in `root`. Classes are the lines of `classes.txt`, or else the labels used."""
    files, names = find_lists(folder), _class_names(folder / _CLASSES)

    def labels(file: Path, domain: str) -> Labels:
        listed = _parse(file, names)
        locate = locator(root, file, domain, list(listed), known.respells_paths)
        found: Labels = {}
        for path, label in listed.items():
            if found.setdefault(name := locate(path), label) != label:
                raise InputError(f"{file} lists {name} twice, in two spellings and with two labels")
        return {name: found[name] for name in sorted(found)}

    reading = Reading()
    for domain in domains:
        train, test = files[domain].get("train") or files[domain].get(""), files[domain].get("test")
        if train is None:
            raise InputError(
                f"domain {domain} has no training list: add {domain}_train.txt or {domain}.txt to {folder}"
            )
        reading.domains[domain] = Split(labels(train, domain), labels(test, domain) if test else None)
        unused = [path.name for path in files[domain].values() if path not in (train, test)]
        reading.notes += left_out(unused, "list", "neither trained on nor scored")
    reading.classes = names or sorted(reading.labels_in_use(), key=int)
    return reading


def _text_files(folder: Path) -> list[Path]:
    return [
        path for path in visible(folder) if path.suffix.lower() == ".txt" and path.name != _CLASSES and path.is_file()
    ]


def _lists_images(path: Path, domain: str) -> bool:
    """Less will do for a file that is named like a folder, so that its faults are named and it is not passed over."""
    with path.open("rb") as file:
        start = file.read(4096).replace(b"\r", b"\n").replace(b"\0", b"")
    return bool((_NAMES_A_FILE if (path.parent / domain).is_dir() else _LOOKS_LIKE_A_LINE).search(start))


def _class_names(path: Path) -> list[str]:
    if not path.exists():
        return []
    names = [line.strip() for line in read_text(path, _MOST_MEGABYTES_OF_CLASSES).strip().split("\n")]
    if "" in names:
        raise InputError(f"{path}, line {names.index('') + 1}: expected a class name, as a line's place is its label")
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"{path} names a class more than once: {some(repeated)}")
    return names


def _parse(file: Path, class_names: list[str]) -> Labels:
    """By the paths as they are written."""
    labels: Labels = {}
    for number, line in enumerate(read_lines(file, _MOST_MEGABYTES, _LONGEST_LINE), start=1):
        line = line.strip().rstrip(",;")  # a spreadsheet pads its rows
        if not line or line.startswith("#") or (not labels and _is_heading(line)):
            continue
        if not (match := _LINE.fullmatch(line)):
            raise InputError(f"{file}, line {number}: expected an image's path and a label from 0, got {line[:80]!r}")
        path, label = match["path"], int(match["label"])
        if class_names and label >= len(class_names):
            last = len(class_names) - 1
            raise InputError(f"{file}, line {number}: label {label} is not in classes.txt, which names 0 to {last}")
        class_name = class_names[label] if class_names else str(label)
        if labels.setdefault(path, class_name) != class_name:
            raise InputError(f"{file}, line {number}: {path} was listed before with another label")
    return labels


def _is_heading(line: str) -> bool:
    return not (_LINE.fullmatch(line) or re.search(r"[/\\]|\.\w", line))
