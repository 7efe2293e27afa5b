"""From what a person wrote to the class that they meant."""

import difflib
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from d3gu_ext.data.errors import InputError, printable, some
from d3gu_ext.data.spelling import class_key
from d3gu_ext.labelling.records import NO_CLASS, SKIP, UNUSABLE

_WORDS = {"skip": SKIP, "skipped": SKIP, "unusable": UNUSABLE, SKIP: SKIP, UNUSABLE: UNUSABLE}
_MOST_COMPARISONS = 200_000  # of unknown names with classes, which takes a few seconds


class ClassNames:
    def __init__(self, classes: Sequence[str], new: Iterable[str] = ()) -> None:
        """Those of `new` that are not known under any spelling are added at the end."""
        self.names: list[str] = []
        self._spellings: dict[str, list[str]] = defaultdict(list)
        self._hints: dict[str, str] = {}  # by unknown spelling; the search is slow, and mistakes repeat
        for name in classes:
            self._add(name)
        for name in [new] if isinstance(new, str) else new:
            if not _may_be_a_class(name):
                raise InputError(f"a class cannot be called {name!r}")
            if class_key(name) not in self._spellings:
                self._add(unicodedata.normalize("NFC", name.strip()))

    def find(self, written: str) -> str:
        """A class, or the label for a skipped or an unusable image."""
        key = class_key(written)
        matches = self._spellings.get(key, [])
        if written in matches:
            return written
        if len(matches) > 1:
            raise InputError(f"{written!r} could be {' or '.join(map(repr, matches))}; spell it as one of them")
        if matches or key in _WORDS:
            return matches[0] if matches else _WORDS[key]
        if key not in self._hints and len(self._hints) * len(self.names) < _MOST_COMPARISONS:
            nearest = difflib.get_close_matches(key[:200], self._spellings, n=1)
            self._hints[key] = f"; the nearest is {self._spellings[nearest[0]][0]!r}" if nearest else ""
        advice = f". If it is a new class, pass --add-class={shlex.quote(written)}" if _may_be_a_class(written) else ""
        raise InputError(f"unknown class {written[:200]!r}{self._hints.get(key, '')}{advice}")

    def find_class(self, written: str) -> str:
        if class_key(written) not in self._spellings:
            raise InputError(f"there is no class {written!r}; the last ones are {some(self.names[-5:])}")
        return self.find(written)

    def _add(self, name: str) -> None:
        self.names.append(name)
        self._spellings[class_key(name)].append(name)


def _may_be_a_class(name: str) -> bool:
    """`str.isprintable` would refuse the joiners that Persian words and emoji have."""
    is_one_line = printable(name) == name and "\n" not in name
    return is_one_line and len(name) <= 200 and class_key(name) not in ("", *NO_CLASS)
