"""From the path that a person wrote to the picture that they meant."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from d3gu_ext.data.decode import content_hash
from d3gu_ext.data.errors import InputError, some
from d3gu_ext.data.spelling import folded
from d3gu_ext.labelling.records import Entry, Label, Question


class Pictures:
    """Which picture a path stands for. Once a round or a label has named it, a path means the picture of that time."""

    def __init__(
        self, root: Path, list_targets: Callable[[], list[str]], asked: Sequence[Question], answered: Sequence[Label]
    ) -> None:
        self._root, self._list_targets = root, list_targets
        self._seen: dict[str, set[str]] = defaultdict(set)  # hashes by path
        self._labels: dict[str, set[str]] = defaultdict(set)  # by hash
        self._now: dict[str, bytes | None] = {}  # by path; each answer looks at its file more than once
        for question in asked:
            self._seen[question.path].add(question.sha256)
        for answer in answered:
            self._seen[answer.path].add(answer.sha256)
            self._labels[answer.sha256].add(answer.label)

    def find(self, entry: Entry, label: str) -> tuple[str, str]:
        """The path from the data folder, and the SHA-256, of the picture that `label` is for."""
        path, (_, hash_start) = self._path(entry), entry.origin()
        hashes = {sha256 for sha256 in self._seen.get(path, ()) if sha256.startswith(hash_start)}
        sha256 = min(hashes) if hashes else self._present(path)
        if sha256 is None:
            raise InputError(f"cannot read {self._root / path}")
        if not sha256.startswith(hash_start):
            raise InputError(f"its sample_id belongs to another picture than {path}; empty it in a row that you added")
        # Once the picture is replaced, a label that is no repeat may be meant for either picture.
        relabels = label not in self._labels.get(sha256, ())
        if len(hashes) > 1 or (relabels and not hash_start and self.is_replaced(path, sha256)):
            raise InputError(
                f"{path} has held several pictures; give the sample_id from a round's picks.csv, or rename the new one"
            )
        return path, sha256

    def is_replaced(self, path: str, sha256: str) -> bool:
        return self._present(path) not in (None, sha256)

    def _present(self, path: str) -> str | None:
        """The SHA-256 of what is there now."""
        if path not in self._now:
            self._now[path] = content_hash(self._root / path)
        image = self._now[path]
        return image.hex() if image else None

    def _path(self, entry: Entry) -> str:
        """Takes any ending of a path that fits one image alone, and a path from here or from the top."""
        if (written := entry.path) in self._seen:
            return written
        if not written:
            raise InputError("a label without a path")
        name = written.replace("\\", "/").removeprefix("./")
        matches = self._by_uploaded_name.get(_as_uploaded(_key(name))) if entry.uploaded else None
        matches = matches or self._ending_in(written) or self._ending_in(name)
        if not matches:
            with suppress(ValueError, RuntimeError, OSError):  # it lies elsewhere, or is no path at all
                matches = self._ending_in(Path(name).expanduser().resolve().relative_to(self._root).as_posix())
        if name in matches:
            return name
        if len(matches) > 1:
            raise InputError(f"{written!r} could be {some(matches, 3)}; give its path from the data folder")
        if not matches:
            raise InputError(f"no target image is called {written[:200]!r}; give its path from {self._root}")
        return matches[0]

    def _ending_in(self, ending: str) -> list[str]:
        ending = _key(ending)
        paths = self._by_file_name.get(ending.rpartition("/")[2], {})
        whole = [path for path, key in paths.items() if key == ending]
        return whole or [path for path, key in paths.items() if key.endswith(ending)]

    @cached_property
    def _by_file_name(self) -> dict[str, dict[str, str]]:
        index: dict[str, dict[str, str]] = defaultdict(dict)
        for path in [*self._seen, *self._list_targets()]:
            key = _key(path)
            index[key.rpartition("/")[2]][path] = key
        return index

    @cached_property
    def _by_uploaded_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = defaultdict(list)
        for name, paths in self._by_file_name.items():
            index[_as_uploaded(name)] += paths
        return index


def _key(path: str) -> str:
    """Bytes that are no text are as a CSV spells them."""
    return "/" + " ".join(folded(path.encode(errors="backslashreplace").decode()).split())


def _as_uploaded(name: str) -> str:
    """Label Studio stores an upload under Django's valid form of its name: `a (1).jpg` as `a_1.jpg`."""
    return re.sub(r"[^-\w.]", "", re.sub(r"[ _]+", "_", name))
