"""Writing a file so that a kill or a full disk leaves the old one or the new one, never a part."""

import os
from pathlib import Path

from d3gu_ext.data import ranks


@ranks.first_only
def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)  # it could be a link to another file
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    for path in folder.rglob(".*.partial"):
        path.unlink()
