"""Writing a file so that a kill, a full disk or a power cut leaves the old one or the new one, never a part."""

import errno
import glob
import os
from contextlib import suppress
from pathlib import Path

from d3gu_ext.data import ranks
from d3gu_ext.data.errors import naming

_under_way: set[Path] = set()


@ranks.first_only
def write_atomically(path: Path, content: bytes) -> None:
    """The file is on the disk once this returns. An `OSError` names `path`."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")  # another command may write it too
    _under_way.add(partial)
    try:
        with naming(path):
            make_folder(path.parent)
            remove_partial_files(path.parent, path.name)
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
            _sync_names(path.parent)
    finally:
        if os.path.lexists(partial):
            partial.unlink()
        _under_way.remove(partial)


def abandon_writes() -> None:
    """For a process that is about to end without unwinding."""
    for partial in _under_way:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path, name: str = "") -> None:
    """What kills have left in `folder`, of the file `name` or of any."""
    for path in folder.glob(f".{glob.escape(name)}*.partial"):
        path.unlink(missing_ok=True)


def require_writable(path: Path) -> None:
    """Raises now what writing `path` would raise after the long work."""
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise OSError(errno.EACCES, "Not a folder that you can write to", str(nearest))


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        _sync_names(path.parent)


def _sync_names(folder: Path) -> None:
    """Until then a power cut can undo a rename. Windows and some network drives refuse, each with its own error."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
