"""Walking folders as a person sees them, without what systems, notebooks and archivers leave behind."""

import filecmp
import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from operator import attrgetter
from pathlib import Path

from d3gu_ext.data.errors import InputError

HEIF_SUFFIXES = (".heic", ".heif", ".hif")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"),
    *HEIF_SUFFIXES,
)
_CLUTTER = re.compile(
    r"""(?isx)
    \..*(?<!\.icloud)  # hidden, but for iCloud's stub of a file, which is reported as left out
    | __macosx | icon\r | __pycache__ | lost\+found | @?paxheaders?(\.\w+)?
    | (eh)?thumbs\.db | desktop\.ini | \$recycle\.bin | system\ volume\ information
    | @eadir | @tmp | [@#]recycle | \#snapshot | @recently-snapshot  # of Synology and QNAP
    """
)
_SAMPLED_IMAGES = 20

Ignore = Callable[[Path], bool]


def require_folder(path: Path, role: str) -> None:
    if not path.is_dir():
        problem = "is a file; give a folder, unpacked if it is an archive" if path.exists() else "does not exist"
        raise InputError(f"the {role} folder {path} {problem}")


def visible(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _entries(folder)]


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _entries(folder) if _is_folder(entry)]


def folders_with_images(folder: Path) -> list[Path]:
    inner = [folder / entry.name for entry in _entries(folder) if _leads_on(entry, [folder])]
    return [each for each in inner if any(map(is_image, files_below(each)))]


def copies_in(folder: Path) -> list[Path]:
    """The subfolders that hold the others once more, as an archive leaves them that was unpacked twice."""

    def is_copy(inner: Path) -> bool:
        names = (name for name in files_below(inner) if "/" in name and not name.startswith(f"{inner.name}/"))
        sample = list(islice(filter(is_image, names), _SAMPLED_IMAGES))
        same, _, _ = filecmp.cmpfiles(inner, folder, sample, shallow=False)
        return len(same) > len(sample) / 2  # one of the two may have been weeded since

    return list(filter(is_copy, subfolders(folder)))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def files_below(folder: Path, ignore: Ignore = lambda _: False, above: Sequence[Path] = ()) -> Iterator[str]:
    """The path from `folder` of each file, but for those in folders to `ignore`. `above` are those that led here."""
    way = [*above, folder]
    for entry in _entries(folder):
        if not _is_folder(entry):
            yield entry.name
        elif _leads_on(entry, way) and not ignore(inner := folder / entry.name):
            yield from (f"{entry.name}/{name}" for name in files_below(inner, ignore, way))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((entry for entry in entries if not _CLUTTER.fullmatch(entry.name)), key=attrgetter("name"))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()  # the latter raises on a link to itself


def _leads_on(entry: os.DirEntry[str], way: Sequence[Path]) -> bool:
    """Whether it is a folder, and no link back to one on the `way`."""
    if not (_is_folder(entry) and entry.is_symlink()):
        return _is_folder(entry)
    return not any(step.resolve().is_relative_to(Path(entry).resolve()) for step in way)
