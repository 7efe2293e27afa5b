"""From what a person wrote to the class and the picture that they meant."""

import difflib
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from d3gu_ext.data.decode import content_hash
from d3gu_ext.data.errors import InputError, some
from d3gu_ext.labelling.records import NO_CLASS, SKIP, UNUSABLE, Label, Question

_WORDS = {"skip": SKIP, "skipped": SKIP, "unusable": UNUSABLE, SKIP: SKIP, UNUSABLE: UNUSABLE}


def folded(name: str) -> str:
    """What is left of a name once case, spacing, and the leading zeros that a spreadsheet drops are set aside."""
    name = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    return name.lstrip("0") or "0" if name.isdecimal() else name


class ClassNames:
    def __init__(self, classes: Sequence[str], new: Iterable[str] = ()) -> None:
        """Those of `new` that are not known under any spelling are added at the end."""
        self.names: list[str] = []
        self._spellings: dict[str, list[str]] = defaultdict(list)
        self._nearest: dict[str, str] = {}  # by unknown spelling; the search is slow, and mistakes repeat
        for name in classes:
            self._add(name)
        for name in [new] if isinstance(new, str) else new:
            if folded(name) in ("", *NO_CLASS) or not name.isprintable():
                raise InputError(f"a class cannot be called {name!r}")
            if folded(name) not in self._spellings:
                self._add(unicodedata.normalize("NFC", name.strip()))

    def find(self, written: str) -> str:
        """A class, or the label for a skipped or an unusable image."""
        key = folded(written)
        matches = self._spellings.get(key, [])
        if written in matches:
            return written
        if len(matches) > 1:
            raise InputError(f"{written!r} could be {' or '.join(map(repr, matches))}; spell it as one of them")
        if matches or key in _WORDS:
            return matches[0] if matches else _WORDS[key]
        if key not in self._nearest:
            [self._nearest[key]] = difflib.get_close_matches(key[:200], self._spellings, n=1, cutoff=0)
        nearest = self._spellings[self._nearest[key]][0]
        advice = f". If it is a new class, pass --add-class={shlex.quote(written)}" if written.isprintable() else ""
        raise InputError(f"unknown class {written!r}; the nearest is {nearest!r}{advice}")

    def own(self, written: Iterable[str]) -> list[str]:
        """The classes that these names stand for."""
        names = [written] if isinstance(written, str) else list(written)
        if unknown := [name for name in names if folded(name) not in self._spellings]:
            raise InputError(f"there is no class {unknown[0]!r}; the last ones are {some(self.names[-5:])}")
        return list(map(self.find, names))

    def _add(self, name: str) -> None:
        self.names.append(name)
        self._spellings[folded(name)].append(name)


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

    def find(self, written: str, hash_start: str, label: str) -> tuple[str, str]:
        """The path from the data folder, and the SHA-256, of the picture that `label` is for."""
        path = written if written in self._seen else self._path(written)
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

    def _path(self, written: str) -> str:
        """Takes any ending of a path that fits one image alone, and a path from here or from the top."""
        if not written:
            raise InputError("a label without a path")
        name = written.replace("\\", "/").removeprefix("./")
        matches = self._ending_in(written) or self._ending_in(name)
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
        ending = f"/{folded(ending)}"
        paths = self._by_file_name.get(ending.rpartition("/")[2], {})
        whole = [path for path, key in paths.items() if key == ending]
        return whole or [path for path, key in paths.items() if key.endswith(ending)]

    @cached_property
    def _by_file_name(self) -> dict[str, dict[str, str]]:
        index: dict[str, dict[str, str]] = defaultdict(dict)
        for path in [*self._seen, *self._list_targets()]:
            key = (
                f"/{folded(path.encode(errors='backslashreplace').decode())}"  # as a CSV spells bytes that are no text
            )
            index[key.rpartition("/")[2]][path] = key
        return index
