"""Work done once per image, kept between runs under the hash of the image's content."""

import math
import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock, Timeout
from numpy.typing import DTypeLike

from d3gu_ext.data import ranks
from d3gu_ext.data.decode import decode, in_batches
from d3gu_ext.data.errors import InputError, count, naming
from d3gu_ext.data.progress import Progress

_HASH_BYTES = 32
_BATCH = 32
_SECONDS_BETWEEN_WRITES = 0.5  # each waits for the disk, which takes longer than a batch of small images


def cache_folder() -> Path:
    return Path(os.environ.get("D3GU_CACHE") or platformdirs.user_cache_path("d3gu_ext")).expanduser()


class RowCache:
    """One array of a fixed shape per image, computed by `convert` from batches of pixels [B, size, size, 3].

    The arrays lie end to end in one file that only grows, and their hashes in another. A row is on disk before
    its hash is, so a process killed at any moment loses little work and leaves nothing half written.
    """

    def __init__(
        self,
        name: str,
        size: int,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        convert: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self.folder = cache_folder() / name
        self._size, self.shape, self._dtype, self._convert = size, shape, np.dtype(dtype), convert
        self._row_bytes = math.prod(shape) * self._dtype.itemsize
        self._rows_file, self._hashes_file = self.folder / "rows.bin", self.folder / "hashes.bin"

    def positions(self) -> dict[bytes, int]:
        """The row of every image that is in the cache."""
        rows = self._complete_rows()
        hashes = self._hashes_file.read_bytes() if rows else b""
        return {hashes[row * _HASH_BYTES : (row + 1) * _HASH_BYTES]: row for row in range(rows)}

    def check_space(self, hashes: Sequence[bytes]) -> None:
        needed = len(set(hashes) - self.positions().keys()) * self._row_bytes
        place = next(path for path in (self.folder, *self.folder.absolute().parents) if path.exists())
        if needed and not (place.is_dir() and os.access(place, os.W_OK)):
            raise InputError(f"cannot write the cache in {place}; set D3GU_CACHE to a folder that you can write to")
        free = shutil.disk_usage(place).free
        if needed > free:
            raise InputError(
                f"the cache in {cache_folder()} needs {needed / 1e9:,.2f} GB more, and its disk has "
                f"{free / 1e9:,.2f} GB free. Make room, or set D3GU_CACHE to a folder on another disk."
            )

    def fill(self, paths: Sequence[Path], hashes: Sequence[bytes], progress: Progress, activity: str) -> np.ndarray:
        """Computes the rows that it lacks, each on one rank, and returns the position of each image's."""
        positions = self.positions()
        if all(ranks.gathered(positions.keys() >= set(hashes))):
            progress.say(f"{activity}: nothing to do, all images are in the cache.")
        else:
            with ranks.held_by_first(lambda: self._lock(progress)):
                new = ranks.first_only(self._lacking)(hashes)
                progress.say(f"{activity} {count(len(new), 'new image')} into the cache at {self.folder}")
                own = new[ranks.rank() :: ranks.count()]
                self._add(own, dict(zip(hashes, paths, strict=True)), progress, activity)
            positions = self.positions()
        return np.array([positions[image] for image in hashes])

    def read(self, positions: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The rows at `positions`. A memory map would read around them too, and keep all that it had read."""
        out = np.empty((len(positions), *self.shape), self._dtype) if out is None else out
        with self._rows_file.open("rb", buffering=0) as file:
            for position, row in zip(positions.tolist(), out, strict=True):
                file.seek(position * self._row_bytes)
                if file.readinto(row) != self._row_bytes:
                    raise OSError(f"{self._rows_file} has shrunk while in use")
        return out

    def _lock(self, progress: Progress) -> AbstractContextManager[object]:
        """Runs that start together take turns, and the later ones find the work done."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(file := self.folder / "lock")
        with naming(file):
            try:
                return lock.acquire(blocking=False)
            except Timeout:
                progress.say("Waiting for another run, which is filling the cache.")
                return lock.acquire()

    def _lacking(self, hashes: Sequence[bytes]) -> list[bytes]:
        self.check_space(hashes)
        cached = self.positions()
        return [image for image in dict.fromkeys(hashes) if image not in cached]

    def _add(self, new: list[bytes], path_of: dict[bytes, Path], progress: Progress, activity: str) -> None:
        batches = in_batches(lambda path: decode(path, self._size), [path_of[image] for image in new], _BATCH)
        rows: list[np.ndarray] = []
        written, due = 0, 0.0
        with progress.bar(activity, len(new)) as advance:
            for pixels in batches:
                rows.extend(self._convert(np.stack(pixels)))
                advance(len(pixels))
                if time.monotonic() >= due or written + len(rows) == len(new):
                    self._append(np.stack(rows), new[written : written + len(rows)])
                    rows, written, due = [], written + len(rows), time.monotonic() + _SECONDS_BETWEEN_WRITES

    def _append(self, batch: np.ndarray, images: list[bytes]) -> None:
        """The ranks of a run take turns. Whatever a killed process left unfinished is cut off first."""
        with (
            naming(self.folder),
            FileLock(self.folder / "append-lock").acquire(poll_interval=0.001),
            self._rows_file.open("ab") as rows,
            self._hashes_file.open("ab") as hashes,
        ):
            complete = self._complete_rows()
            rows.truncate(complete * self._row_bytes)
            hashes.truncate(complete * _HASH_BYTES)
            rows.write(np.ascontiguousarray(batch, self._dtype).data)
            rows.flush()
            os.fsync(rows.fileno())
            hashes.write(b"".join(images))

    def _complete_rows(self) -> int:
        if not (self._hashes_file.exists() and self._rows_file.exists()):
            return 0
        return min(self._hashes_file.stat().st_size // _HASH_BYTES, self._rows_file.stat().st_size // self._row_bytes)
