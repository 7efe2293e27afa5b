"""Where a domain keeps its class folders: at its top, in a wrapping folder, in `train` and `test`, or in several.

A class may have any name and any subfolders, so the classes of the other domains, and of the run, decide.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from d3gu_ext.data.layout import Known
from d3gu_ext.data.spelling import class_key
from d3gu_ext.data.tree import copies_in, folders_with_images, subfolders

LABELLED, UNLABELLED = re.compile("labell?ed"), re.compile("unlabell?ed")
_ROLE = re.compile(r"(?<![a-z])(train|test|val)(?:ing|id|idation)?(?![a-z])")
_MADE_FROM_IMAGES = re.compile(r"mask|segment|annot|label|truth|\bgt\b|depth|thumb|preview")


@dataclass
class Parts:
    """The folders that hold a domain's class folders, and those beside them that are not used."""

    train: Sequence[Path]
    test: Sequence[Path] = ()
    others: Sequence[Path] = ()

    @cached_property
    def class_folders(self) -> list[Path]:
        return [inner for folder in self.train for inner in folders_with_images(folder) if inner not in self.others]

    @cached_property
    def classes(self) -> set[str]:
        return {class_key(folder.name) for folder in self.class_folders}


def find_class_folders(domains: Sequence[Path], known: Known) -> list[Parts]:
    """The first of the `domains` is the source."""

    def known_with(others: list[Parts]) -> set[str]:
        return set(map(class_key, known.classes)).union(*(parts.classes for parts in others))

    choices = [_choices(domain, known) for domain in domains]
    innermost = [own[-1] for own in choices]
    source, *targets = (
        _fitting(own, known_with(innermost[:at] + innermost[at + 1 :])) for at, own in enumerate(choices)
    )
    source = _or_deeper(source, known_with(targets))
    return [source, *(_or_deeper(target, known_with([source])) for target in targets)]


def _fitting(choices: list[Parts], classes: set[str]) -> Parts:
    """The outermost with any of these classes."""
    fallback = choices[-1] if len(choices[-1].classes) > 1 else choices[0]
    return next((parts for parts in choices if parts.classes & classes), fallback)


def _or_deeper(parts: Parts, classes: set[str]) -> Parts:
    """Folders that are none of these classes may each hold them, for one day or camera."""
    if parts.test or not classes or parts.classes & classes:
        return parts
    deeper = replace(parts, train=parts.class_folders)
    return deeper if deeper.classes & classes else parts


def _choices(folder: Path, known: Known) -> list[Parts]:
    """The ways to read a folder, from the outside in."""
    folder = _unwrapped(folder)
    if sets := _plain_sets(folder, known):
        return [_split(folder, sets, known)]
    plain = Parts([folder], others=[copy for copy in copies_in(folder) if copy.name not in known.classes])
    if sets := _sets_named_alike(plain.class_folders):
        return [plain, _split(folder, sets, known)]
    if not (wrapping := _wrapping(plain.class_folders)):
        return [plain]
    beside = [*plain.others, *(other for other in plain.class_folders if other != wrapping)]
    return [plain, *(replace(parts, others=[*parts.others, *beside]) for parts in _choices(wrapping, known))]


def _unwrapped(folder: Path) -> Path:
    """Office-31 keeps its classes in `<domain>/images`, and archivers like to repeat the folder's name."""
    inner = subfolders(folder)
    if len(inner) == 1 and inner[0].name.lower() in ("images", folder.name.lower()):
        return _unwrapped(inner[0])
    return folder


def _wrapping(folders: list[Path]) -> Path | None:
    """The one that may hold the classes: a lone one, `images` beside masks, or `labeled` beside `unlabeled`."""
    if len(folders) > 1:
        folders = [each for each in folders if not UNLABELLED.fullmatch(class_key(each.name))]
        if any(each.name.lower() == "images" for each in folders):
            folders = [each for each in folders if not _MADE_FROM_IMAGES.search(class_key(each.name))]
    return folders[0] if len(folders) == 1 and folders_with_images(folders[0]) else None


def _plain_sets(folder: Path, known: Known) -> dict[str, Path]:
    """The subfolders by role, if they are `train` and the like. Among vehicles, that is a class."""
    inner = subfolders(folder)
    sets = {role[1]: part for part in inner if (role := _ROLE.fullmatch(part.name.lower()))}
    if not (train := sets.get("train")):
        return {}
    nothing_else = train.name.lower() == "train" and len(sets) == len(inner)
    holds_classes = len(sets) > 1 and train.name not in known.classes and folders_with_images(train)
    return sets if nothing_else or holds_classes else {}


def _sets_named_alike(folders: list[Path]) -> dict[str, Path]:
    """By role, if they are as `seg_train` and `seg_test`, or `val` and `test`, and no other may hold classes."""
    sets = {role[1]: part for part in folders if (role := _ROLE.search(part.name.lower()))}
    if len(sets) < 2 or len({_ROLE.sub("", part.name.lower()) for part in sets.values()} - {""}) > 1:
        return {}
    with_classes = {part for part in folders if folders_with_images(_unwrapped(part))}
    return sets if (sets.get("train") or sets["val"]) in with_classes and with_classes <= {*sets.values()} else {}


def _split(folder: Path, sets: dict[str, Path], known: Known) -> Parts:
    unwrapped = _unwrapped if known.unwraps_sets else Path
    train = sets.get("train") or sets["val"]
    # A competition's test set comes without classes.
    test = [sets["test"]] if "test" in sets and folders_with_images(unwrapped(sets["test"])) else []
    others = [part for part in subfolders(folder) if part not in (train, *test)]
    return Parts([unwrapped(train)], [*map(unwrapped, test)], others)
