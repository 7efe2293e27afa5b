"""Where a domain keeps its class folders: at its top, in a wrapping folder, in `train` and `test`, or in several."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from d3gu_ext.data.layout import Known
from d3gu_ext.data.spelling import class_key
from d3gu_ext.data.tree import copies_in, folders_with_images, subfolders

_ROLE = re.compile(r"(?<![a-z])(train|test|val)(?:ing|id|idation)?(?![a-z])")


@dataclass
class Parts:
    """The folders that hold a domain's class folders, and those beside them that are not used."""

    train: Sequence[Path]
    test: Sequence[Path] = ()
    others: Sequence[Path] = ()

    @cached_property
    def class_folders(self) -> list[Path]:
        return [inner for folder in self.train for inner in folders_with_images(folder)]

    @cached_property
    def classes(self) -> set[str]:
        return {class_key(folder.name) for folder in self.class_folders}


def find_class_folders(domains: Sequence[Path], known: Known) -> list[Parts]:
    """A folder may be a class, or hold the classes of one day or camera. The classes found elsewhere decide."""
    choices = [_choices(domain, known) for domain in domains]
    innermost = [own[-1].classes for own in choices]
    chosen = []
    for place, own in enumerate(choices):
        elsewhere = set(map(class_key, known.classes)).union(*innermost[:place], *innermost[place + 1 :])
        deeper = [] if own[-1].test or not elsewhere else [replace(own[-1], train=own[-1].class_folders)]
        fallback = own[-1] if len(innermost[place]) > 1 else own[0]
        chosen.append(next((parts for parts in [*own, *deeper] if parts.classes & elsewhere), fallback))
    return chosen


def _choices(folder: Path, known: Known) -> list[Parts]:
    """From the outside in, for as long as all images lie in one folder."""
    folder = _unwrapped(folder)
    if split := _split(folder, known):
        return [split]
    plain = Parts([folder], others=[copy for copy in copies_in(folder) if copy.name not in known.classes])
    inner = plain.class_folders
    if len(inner) == 1 and folders_with_images(inner[0]):
        return [plain, *_choices(inner[0], known)]
    for images in inner:  # beside masks or thumbnails
        if images.name.lower() == "images" and images.name not in known.classes and folders_with_images(images):
            return [Parts([images], others=[other for other in inner if other != images])]
    return [plain]


def _unwrapped(folder: Path) -> Path:
    """Office-31 keeps its classes in `<domain>/images`, and archivers like to repeat the folder's name."""
    inner = subfolders(folder)
    if len(inner) == 1 and inner[0].name.lower() in ("images", folder.name.lower()):
        return _unwrapped(inner[0])
    return folder


def _split(folder: Path, known: Known) -> Parts | None:
    """None unless folders are named alike for the sets, as `seg_train` and `seg_test`. `train` may be a class."""
    inner = subfolders(folder)
    families: dict[str, dict[str, Path]] = defaultdict(dict)  # by the rest of their names, and then by role
    for part in inner:
        if role := _ROLE.search(part.name.lower()):
            families[_ROLE.sub("*", part.name.lower())][role[1]] = part
    roles = max(families.values(), key=len, default={})
    if not (train := roles.get("train") or roles.get("val")):
        return None
    plain = train.name.lower() == "train" and len(roles) == len(inner)
    if not (plain or (len(roles) > 1 and train.name not in known.classes and folders_with_images(train))):
        return None
    unwrapped = _unwrapped if known.heif else Path  # the release without HEIF did not look into these either
    # A competition's test set comes without classes.
    test = [roles["test"]] if "test" in roles and folders_with_images(unwrapped(roles["test"])) else []
    others = [part for part in inner if part not in (train, *test)]
    return Parts([unwrapped(train)], [*map(unwrapped, test)], others)
