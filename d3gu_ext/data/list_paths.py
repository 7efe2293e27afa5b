"""Which file here a list's path means. Lists carry their authors' prefixes, and their systems' spelling."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from d3gu_ext.data.errors import InputError
from d3gu_ext.data.spelling import as_found, folded

_SAMPLED_PATHS = 20

Rule = Callable[[list[str]], list[str]]  # between the parts of two paths


def locator(root: Path, file: Path, domain: str, paths: Sequence[str], respells: bool) -> Callable[[str], str]:
    """From any of the `paths` in the list `file` to the image's path from `root`.

    One rule serves the whole list, so that a missing file is never taken for another of the same name.
    """
    sample = paths[:: max(1, len(paths) // _SAMPLED_PATHS)]
    if not sample:
        return lambda path: path
    on_disk = _speller(root) if respells else lambda path: path

    def following(rule: Rule) -> Callable[[str], str]:
        return lambda path: on_disk("/".join(rule(_parts(path))))

    ways = [following(rule) for rule in _rules(_parts(sample[0]), domain)]
    # Unlike `Path.is_file`, this takes a name that is too long as one that is not there.
    found = [sum(os.path.isfile(root / way(path)) for path in sample) for way in ways]  # noqa: PTH113
    if not any(found):
        raise InputError(
            f"{file} lists images that are not in {root}, such as {sample[0]}; "
            "give the images' folder as DATA, and the lists' as --lists"
        )
    return ways[found.index(max(found))]


def _rules(example: list[str], domain: str) -> list[Rule]:
    def without_prefix(depth: int, inserted: list[str]) -> Rule:
        return lambda parts: [*parts[depth : depth + 1], *inserted, *parts[depth + 1 :]]

    # Office-31's lists leave out the `images` folder. An absolute path is the last resort: it names no image portably.
    depths = sorted(range(len(example)), key=lambda depth: example[depth] == "")
    rules = [without_prefix(depth, inserted) for depth in depths for inserted in ([], ["images"])]
    return [*rules, lambda parts: [domain, *parts], lambda parts: [domain, "images", *parts]]


def _parts(path: str) -> list[str]:
    """Those of an absolute path start with an empty one."""
    path = path.replace("\\", "/")
    return [""] * path.startswith("/") + [part for part in path.split("/") if part not in ("", ".")]


def _speller(root: Path) -> Callable[[str], str]:
    """Windows and macOS open a file in any letter case or Unicode form, so their lists need not agree with the disk."""

    @cache
    def names_in(folder: str) -> dict[str, list[str]]:
        names = defaultdict(list)
        with suppress(OSError):
            for entry in (root / folder).iterdir():
                names[folded(entry.name)].append(entry.name)
        return names

    def on_disk(path: str) -> str:
        if os.path.lexists(f"{root}/{path}"):
            return path
        found = ""
        for part in path.split("/"):
            alike = names_in(found).get(folded(part), [])
            if (name := as_found(part, alike)) not in alike:
                return path
            found += f"{name}/"
        return found[:-1]

    return on_disk
