"""Data as list files: `<domain>.txt`, or `<domain>_train.txt` and `<domain>_test.txt`, with lines `path label`."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from d3gu_ext.data.errors import InputError, some
from d3gu_ext.data.layout import IMAGE_SUFFIXES, Labels, Reading, Split, visible
from d3gu_ext.data.text import read_text

_LINE = re.compile(r"""(?P<quote>["']?)(?P<path>.*?[^\s,;])(?P=quote)[\s,;]+(?P<label>[0-9]{1,9})""")
_LOOKS_LIKE_A_LINE = re.compile(rf"""\.({"|".join(IMAGE_SUFFIXES)})["']?[ \t,;]+\d+\s*$""".encode(), re.I | re.M)
_SAMPLED_LINES = 20
_MOST_MEGABYTES, _LONGEST_LINE = 1000, 4096
_CLASSES = "classes.txt"

ListFiles = dict[str, dict[str, Path]]  # domain, then "train", "test", "val" or "" for no suffix


class _Line(NamedTuple):
    number: int
    path: PurePosixPath
    label: int


def find_lists(root: Path) -> ListFiles:
    """The text files that list images or are named like a folder; among such, empty ones too, to be refused later."""
    files: ListFiles = {}
    for path in _text_files(root):
        domain, _, part = path.stem.rpartition("_")
        if not domain or part.lower() not in ("train", "test", "val"):
            domain, part = path.stem, ""
        files.setdefault(domain, {})[part.lower()] = path
    lists = {name for name, parts in files.items() if (root / name).is_dir() or any(map(_lists_images, parts.values()))}
    empty = {name for name, parts in files.items() if lists and not any(path.stat().st_size for path in parts.values())}
    return {name: parts for name, parts in files.items() if name in lists | empty}


def read_lists(root: Path, folder: Path, files: ListFiles, domains: Sequence[str]) -> Reading:
    """The lists in `folder`, of images in `root`. Classes are the lines of `classes.txt`, or else the labels used."""
    names = _class_names(folder / _CLASSES)
    reading = Reading()
    for domain in domains:
        train, test = files[domain].get("train") or files[domain].get(""), files[domain].get("test")
        if train is None:
            raise InputError(
                f"domain {domain} has no training list: add {domain}_train.txt or {domain}.txt to {folder}"
            )
        reading.domains[domain] = Split(
            _labels(root, train, domain, names), _labels(root, test, domain, names) if test else None
        )
        reading.notes += [f"Left out {path.name}." for path in files[domain].values() if path not in (train, test)]
    lists = {path for parts in files.values() for path in parts.values()}
    others = [path for path in _text_files(folder) if path not in lists]
    reading.notes += [f"Left out {path.name}: not a list of images." for path in others]
    reading.classes = names or sorted(reading.labels_in_use(), key=int)
    return reading


def _text_files(root: Path) -> list[Path]:
    return [
        path for path in visible(root) if path.suffix.lower() == ".txt" and path.name != _CLASSES and path.is_file()
    ]


def _lists_images(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_LOOKS_LIKE_A_LINE.search(file.read(4096).replace(b"\r", b"\n")))


def _class_names(path: Path) -> list[str]:
    if not path.exists():
        return []
    names = [line.strip() for line in read_text(path, _MOST_MEGABYTES).strip().split("\n")]
    if "" in names:
        raise InputError(f"{path}, line {names.index('') + 1}: expected a class name, as a line's place is its label")
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"{path} names a class more than once: {some(repeated)}")
    return names


def _labels(root: Path, file: Path, domain: str, class_names: list[str]) -> Labels:
    lines = list(_parse(file))
    locate = _locator(root, file, domain, lines)
    labels: Labels = {}
    for number, path, label in lines:
        if class_names and label >= len(class_names):
            last = len(class_names) - 1
            raise InputError(f"{file}, line {number}: label {label} is not in classes.txt, which names 0 to {last}")
        name, class_name = locate(path).as_posix(), class_names[label] if class_names else str(label)
        if labels.setdefault(name, class_name) != class_name:
            raise InputError(f"{file}, line {number}: {name} was listed before with another label")
    return dict(sorted(labels.items()))


def _parse(file: Path) -> Iterator[_Line]:
    for number, line in enumerate(map(str.strip, read_text(file, _MOST_MEGABYTES).split("\n")), start=1):
        if not line or line.startswith("#"):
            continue
        if len(line) > _LONGEST_LINE or not (match := _LINE.fullmatch(line)):
            raise InputError(f"{file}, line {number}: expected an image's path and a label from 0, got {line[:80]!r}")
        yield _Line(number, PurePosixPath(match["path"].replace("\\", "/")), int(match["label"]))


def _locator(root: Path, file: Path, domain: str, lines: list[_Line]) -> Callable[[PurePosixPath], PurePosixPath]:
    """How this list's paths map to files here. Published lists carry their authors' own prefixes.

    One rule serves the whole list, so that a missing file is never taken for another of the same name.
    """
    sample = [line.path for line in lines[:: max(1, len(lines) // _SAMPLED_LINES)]]
    if not sample:
        return lambda path: path

    def without_prefix(depth: int, inserted: str) -> Callable[[PurePosixPath], PurePosixPath]:
        return lambda path: PurePosixPath(*path.parts[depth : depth + 1], inserted, *path.parts[depth + 1 :])

    # Office-31's lists leave out the `images` folder. An absolute path is the last resort: it names no image portably.
    depths = sorted(range(len(sample[0].parts)), key=lambda depth: depth == 0 and sample[0].is_absolute())
    rules = [without_prefix(depth, inserted) for depth in depths for inserted in ("", "images")]
    rules.append(lambda path: domain / path)
    # Unlike `Path.is_file`, this takes a name that is too long as one that is not there.
    found = [sum(os.path.isfile(root / rule(path)) for path in sample) for rule in rules]  # noqa: PTH113
    if not any(found):
        raise InputError(
            f"{file} lists images that are not in {root}, such as {sample[0]}; "
            "give the images' folder as DATA, and the lists' as --lists"
        )
    return rules[found.index(max(found))]
