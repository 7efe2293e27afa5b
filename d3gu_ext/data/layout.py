"""What the two layouts of a data folder, class folders and list files, have in common."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

HEIF_SUFFIXES = ("heic", "heif", "hif")
IMAGE_SUFFIXES = (
    *("jpg", "jpeg", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "avif", "ppm", "pgm"),
    *HEIF_SUFFIXES,
)
_SYSTEM_NAMES = {
    *("__macosx", "icon\r", "__pycache__", "lost+found", "@eadir", "#recycle", "#snapshot", "@recycle"),
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
}

Labels = dict[str, str]  # an image's name, which is its path from the data folder, to the name of its class


@dataclass(frozen=True)
class Split:
    """One domain's images. With no `test` set of its own, it is tested on `train`."""

    train: Labels
    test: Labels | None = None


@dataclass(frozen=True)
class Known:
    """What a run has settled already about how its folders are read."""

    classes: Sequence[str] = ()
    heif: bool = True  # an experiment from before these files could be read goes on without them
    mends: bool = True  # likewise for JPEGs that lack their end marker, and for a list's paths in another case


@dataclass
class Reading:
    """The domains that were asked for, as one layout gives them."""

    domains: dict[str, Split] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)  # in the order of their indices
    notes: list[str] = field(default_factory=list)  # what was left out, for the user

    def labels_in_use(self) -> set[str]:
        sets = [labels for split in self.domains.values() for labels in (split.train, split.test or {})]
        return {label for labels in sets for label in labels.values()}


def visible(folder: Path) -> list[Path]:
    """The folder's entries in order, without what systems, notebooks and archivers leave behind."""
    entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    return [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_NAMES]


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in visible(folder) if entry.is_dir()]


def is_image(path: Path) -> bool:
    return path.suffix[1:].lower() in IMAGE_SUFFIXES


def folded(name: str) -> str:
    """The same for names that differ only in letter case, or in how a system spells accents."""
    return unicodedata.normalize("NFC", name).casefold()


def files_below(
    folder: Path, ignore: Callable[[Path], bool] = lambda _: False, above: Sequence[Path] = ()
) -> Iterator[Path]:
    """The files at any depth, but for those in folders to `ignore`. `above` are the folders that led here."""
    way = [*above, folder.resolve()]
    for entry in visible(folder):
        if not entry.is_dir():
            yield entry
            continue
        link_in_a_circle = entry.is_symlink() and any(step.is_relative_to(entry.resolve()) for step in way)
        if not (link_in_a_circle or ignore(entry)):
            yield from files_below(entry, ignore, way)
