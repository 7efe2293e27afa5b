"""Where a domain keeps its class folders: at its top, in a wrapping folder, or in `train` and `test`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from d3gu_ext.data.layout import Known, files_below, folded, is_image, subfolders

_ROLES = {"training": "train", "testing": "test", "valid": "val", "validation": "val"}


class Parts(NamedTuple):
    """The folders that hold a domain's class folders, and those beside them that are not used."""

    train: Path
    test: Path | None = None
    others: Sequence[Path] = ()


def find_class_folders(domains: Sequence[Path], known: Known) -> list[Parts]:
    """A lone folder may be a domain's only class or a wrapping. The classes that are found elsewhere decide."""
    choices = [_choices(domain, known) for domain in domains]
    innermost = [_names(own[-1]) for own in choices]
    chosen = []
    for place, own in enumerate(choices):
        elsewhere = set(map(folded, known.classes)).union(*innermost[:place], *innermost[place + 1 :])
        fallback = own[-1] if len(innermost[place]) > 1 else own[0]
        chosen.append(next((parts for parts in own if _names(parts) & elsewhere), fallback))
    return chosen


def _choices(folder: Path, known: Known) -> list[Parts]:
    """From the outside in, for as long as all images lie in one folder."""
    folder = _unwrapped(folder)
    if split := _split(folder, known):
        return [split]
    inner = _with_images(folder)
    wraps = len(inner) == 1 and _with_images(inner[0])
    return [Parts(folder), *(_choices(inner[0], known) if wraps else [])]


def _unwrapped(folder: Path) -> Path:
    """Office-31 keeps its classes in `<domain>/images`, and archivers like to repeat the folder's name."""
    inner = subfolders(folder)
    if len(inner) == 1 and inner[0].name.lower() in ("images", folder.name.lower()):
        return _unwrapped(inner[0])
    return folder


def _split(folder: Path, known: Known) -> Parts | None:
    """None if `train` is not there, or is a class, as among vehicles."""
    parts = {_ROLES.get(part.name.lower(), part.name.lower()): part for part in subfolders(folder)}
    if not (train := parts.pop("train", None)):
        return None
    plain = train.name.lower() == "train" and parts.keys() <= {"test", "val"}
    if not (plain or (parts.keys() & {"test", "val"} and train.name not in known.classes and _with_images(train))):
        return None
    test = parts.pop("test", None)
    return Parts(_unwrapped(train), test and _unwrapped(test), list(parts.values()))


def _names(parts: Parts) -> set[str]:
    return {folded(folder.name) for folder in _with_images(parts.train)}


def _with_images(folder: Path) -> list[Path]:
    inner = [entry for entry in subfolders(folder) if not folder.resolve().is_relative_to(entry.resolve())]
    return [entry for entry in inner if any(map(is_image, files_below(entry)))]
