"""Data as a tree: `<domain>/<class>/<image>`."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from d3gu_ext.data.errors import InputError, count, some
from d3gu_ext.data.layout import IMAGE_SUFFIXES, Labels, Reading, Split, files_below, subfolders

_VALIDATION = ("val", "valid", "validation")


def read_folders(root: Path, domains: Sequence[str]) -> Reading:
    """Classes are the names of the class folders of all these domains, sorted."""
    reading = Reading()
    for domain in domains:
        folder = _unwrapped(root / domain)
        parts = {part.name.lower(): part for part in subfolders(folder)}
        if "train" in parts and parts.keys() <= {"train", "test", *_VALIDATION}:
            train = _labels(root, parts.pop("train"), reading.notes)
            test = _labels(root, parts.pop("test"), reading.notes) if "test" in parts else None
            reading.domains[domain] = Split(train, test)
            reading.notes += [f"Left out {_name(root, part)}: only train and test are used." for part in parts.values()]
        else:
            reading.domains[domain] = Split(_labels(root, folder, reading.notes))
    reading.classes = sorted(reading.labels_in_use())
    return reading


def _unwrapped(folder: Path) -> Path:
    """Office-31 keeps its classes in `<domain>/images`, and archivers like to repeat the folder's name."""
    inner = subfolders(folder)
    if len(inner) == 1 and inner[0].name.lower() in ("images", folder.name.lower()):
        return _unwrapped(inner[0])
    return folder


def _labels(root: Path, folder: Path, notes: list[str]) -> Labels:
    labels, classless, others = {}, [], []
    for path in files_below(folder):
        parts = path.parts[len(folder.parts) :]
        if path.suffix[1:].lower() not in IMAGE_SUFFIXES:
            others.append(_name(root, path))
        elif len(parts) == 1:
            classless.append(_name(root, path))
        else:
            labels[_name(root, path)] = unicodedata.normalize("NFC", parts[0])  # macOS spells accents its own way
    if classless and not labels:
        raise InputError(
            f"the images in {folder} are not in class folders. An experiment needs the class of every image, "
            f"as in {folder / 'CLASS' / Path(classless[0]).name}"
        )
    for names, noun, reason in ((classless, "image", "in no class folder"), (others, "file", "of no known image type")):
        if names:
            notes.append(f"Left out {count(len(names), noun)} {reason}: {some(names, 3)}")
    return labels


def _name(root: Path, path: Path) -> str:
    return "/".join(path.parts[len(root.parts) :])
