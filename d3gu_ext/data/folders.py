"""Data as a tree: `<domain>/<class>/<image>`."""

import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from d3gu_ext.data.errors import InputError, count, some
from d3gu_ext.data.layout import Labels, Reading, Split, files_below, is_image, subfolders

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


def image_names(
    root: Path, folder: Path, notes: list[str], ignore: Callable[[Path], bool] = lambda _: False
) -> list[str]:
    """The path from `root` of each image below `folder`."""
    images: list[str] = []
    others: list[str] = []
    for path in files_below(folder, ignore):
        (images if is_image(path) else others).append(_name(root, path))
    notes += _left_out(others, "file", "of no known image type")
    return images


def _unwrapped(folder: Path) -> Path:
    """Office-31 keeps its classes in `<domain>/images`, and archivers like to repeat the folder's name."""
    inner = subfolders(folder)
    if len(inner) == 1 and inner[0].name.lower() in ("images", folder.name.lower()):
        return _unwrapped(inner[0])
    return folder


def _labels(root: Path, folder: Path, notes: list[str]) -> Labels:
    labels, classless = {}, []
    for name in image_names(root, folder, notes):
        parts = name.split("/")[len(folder.parts) - len(root.parts) :]
        if len(parts) == 1:
            classless.append(name)
        else:
            labels[name] = unicodedata.normalize("NFC", parts[0])  # macOS spells accents its own way
    if classless and not labels:
        raise InputError(
            f"the images in {folder} are not in class folders. The class of each is needed, "
            f"as in {folder / 'CLASS' / Path(classless[0]).name}"
        )
    notes += _left_out(classless, "image", "in no class folder")
    return labels


def _left_out(names: Sequence[str], noun: str, reason: str) -> list[str]:
    return [f"Left out {count(len(names), noun)} {reason}: {some(names, 3)}"] if names else []


def _name(root: Path, path: Path) -> str:
    return "/".join(path.parts[len(root.parts) :])
