"""Data as a tree: `<domain>/<class>/<image>`."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import filterfalse
from pathlib import Path

from d3gu_ext.data.errors import InputError, some
from d3gu_ext.data.layout import Known, Labels, Reading, Split, left_out
from d3gu_ext.data.nesting import LABELLED, UNLABELLED, Parts, find_class_folders
from d3gu_ext.data.spelling import class_key, folded
from d3gu_ext.data.tree import HEIF_SUFFIXES, Ignore, files_below, is_image, subfolders


def read_folders(root: Path, domains: Sequence[str], known: Known, ignore: Ignore = lambda _: False) -> Reading:
    """Classes are the names of the class folders of all these domains, sorted."""
    reading = Reading()
    for domain, parts in zip(domains, find_class_folders([root / name for name in domains], known), strict=True):
        reading.domains[domain] = _read_parts(root, parts, known, ignore, reading.notes)
    for key in (folded, class_key):
        _spell_alike(reading, known.classes, key)
    reading.classes = sorted(reading.labels_in_use())
    return reading


def image_names(root: Path, folder: Path, notes: list[str], ignore: Ignore = lambda _: False) -> list[str]:
    """The path from `root` of each image below `folder`."""
    images: list[str] = []
    others: list[str] = []
    prefix = _prefix(root, folder)
    for name in files_below(folder, ignore):
        (images if is_image(name) else others).append(prefix + name)
    types = Counter(Path(name).suffix.lower() or "without extension" for name in others)
    tally = some([f"{number:,} {suffix}" for suffix, number in types.most_common()])
    notes += left_out(others, "file", f"of no known image type ({tally})")
    return images


def _read_parts(root: Path, parts: Parts, known: Known, ignore: Ignore, notes: list[str]) -> Split:
    def is_unused(folder: Path) -> bool:
        return folder in parts.others or ignore(folder)

    train, test = (_labels(root, folders, is_unused, known, notes) for folders in (parts.train, parts.test))
    notes += _doubts(root, [*filterfalse(ignore, parts.class_folders)])
    if (others := [*filterfalse(ignore, parts.others)]) or len(parts.train) > 1:
        used = f"Read the class folders in {_names(root, [*parts.train, *parts.test])}"
        notes.append(f"{used}, and left out {_names(root, others)}" if others else used)
    return Split(train, test if parts.test else None)


def _labels(root: Path, folders: Sequence[Path], ignore: Ignore, known: Known, notes: list[str]) -> Labels:
    labels: Labels = {}
    classless, newer = [], []
    for folder in filterfalse(ignore, folders):
        start, no_classes = len(_prefix(root, folder)), _unlabelled_folders(folder) - set(known.classes)
        for name in image_names(root, folder, notes, ignore):
            label, slash, _ = name[start:].partition("/")
            if not known.takes_heif and name.lower().endswith(HEIF_SUFFIXES):
                newer.append(name)
            elif not slash or label in no_classes:
                classless.append(name)
            else:
                labels[name] = unicodedata.normalize("NFC", label)  # macOS spells accents its own way
    if classless and not labels:
        raise InputError(
            f"the images in {folders[0]} are not in class folders. The class of each is needed, "
            f"as in {folders[0] / 'CLASS' / Path(classless[0]).name}"
        )
    notes += left_out(newer, "HEIF image", "that this run began without")
    notes += left_out(classless, "image", "in no class folder")
    return labels


def _unlabelled_folders(folder: Path) -> set[str]:
    """Where labelling tools put images without a class. But `labeled` and `unlabeled` bottles are two classes."""
    keys = {inner.name: class_key(inner.name) for inner in subfolders(folder)}
    is_class = any(map(LABELLED.fullmatch, keys.values()))
    return {name for name, key in keys.items() if UNLABELLED.fullmatch(key) and not is_class}


def _doubts(root: Path, class_folders: Sequence[Path]) -> list[str]:
    """Beside `cat` and `dog`, only their owner knows that `toy/cat` is of the class `toy`, and `may/cat` a cat."""
    classes = {class_key(folder.name) for folder in class_folders}
    below = {folder: Parts([folder]).classes - {class_key(folder.name)} for folder in class_folders}
    doubtful = [folder for folder, names in below.items() if names and names <= classes]
    if not 0 < len(doubtful) < len(below) / 2:  # numbered classes often have numbered subfolders
        return []
    return [
        f"Read as a class, though its folders are named like other classes: {_names(root, doubtful)}. "
        "If they are those classes, move their images there."
    ]


def _spell_alike(reading: Reading, known: Sequence[str], key: Callable[[str], str]) -> None:
    """Names with the same key are one class, unless a folder holds both or both are `known`."""
    spellings = [dict.fromkeys(known), *(dict.fromkeys(labels.values()) for labels in reading.sets())]
    distinct = {each for names in spellings for each, times in Counter(map(key, names)).items() if times > 1}
    first: dict[str, str] = {}
    meant = {name: first.setdefault(key(name), name) for names in spellings for name in names}
    meant = {name: other for name, other in meant.items() if name != other and key(name) not in distinct}
    for labels in reading.sets():
        labels |= {image: meant[name] for image, name in labels.items() if name in meant}
    if meant:
        reading.notes.append(f"Read as one class: {some([f'{name} and {other}' for name, other in meant.items()])}")


def _prefix(root: Path, folder: Path) -> str:
    return "".join(f"{part}/" for part in folder.relative_to(root).parts)


def _names(root: Path, folders: Sequence[Path]) -> str:
    return some([folder.relative_to(root).as_posix() for folder in folders])
