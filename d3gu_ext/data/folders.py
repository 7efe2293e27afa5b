"""Data as a tree: `<domain>/<class>/<image>`."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from d3gu_ext.data.errors import InputError, count, some
from d3gu_ext.data.layout import HEIF_SUFFIXES, Known, Labels, Reading, Split, files_below, folded, is_image
from d3gu_ext.data.nesting import find_class_folders


def read_folders(root: Path, domains: Sequence[str], known: Known) -> Reading:
    """Classes are the names of the class folders of all these domains, sorted."""
    reading = Reading()
    for domain, parts in zip(domains, find_class_folders([root / name for name in domains], known), strict=True):
        train = _labels(root, parts.train, known, reading.notes)
        test = _labels(root, parts.test, known, reading.notes) if parts.test else None
        reading.domains[domain] = Split(train, test)
        reading.notes += [f"Left out {_name(root, part)}: only train and test are used." for part in parts.others]
    _spell_alike(reading, known.classes)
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
    types = Counter(Path(name).suffix.lower() or "without extension" for name in others)
    tally = some([f"{number:,} {suffix}" for suffix, number in types.most_common()])
    notes += _left_out(others, "file", f"of no known image type ({tally})")
    return images


def _spell_alike(reading: Reading, known: Sequence[str]) -> None:
    """Names that differ only in letter case are one class, unless a folder holds both or both are `known`."""
    sets = [labels for split in reading.domains.values() for labels in (split.train, split.test or {})]
    spellings = [dict.fromkeys(known), *(dict.fromkeys(labels.values()) for labels in sets)]
    distinct = {key for names in spellings for key, times in Counter(map(folded, names)).items() if times > 1}
    first: dict[str, str] = {}
    meant = {name: first.setdefault(folded(name), name) for names in spellings for name in names}
    meant = {name: other for name, other in meant.items() if name != other and folded(name) not in distinct}
    for labels in sets:
        labels |= {image: meant[name] for image, name in labels.items() if name in meant}
    if meant:
        reading.notes.append(f"Read as one class: {some([f'{name} and {other}' for name, other in meant.items()])}")


def _labels(root: Path, folder: Path, known: Known, notes: list[str]) -> Labels:
    names = image_names(root, folder, notes)
    newer = [] if known.heif else [name for name in names if name.rpartition(".")[2].lower() in HEIF_SUFFIXES]
    notes += _left_out(newer, "HEIF image", "that this run began without")
    labels, classless, left_out = {}, [], set(newer)
    for name in names:
        if name in left_out:
            continue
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
