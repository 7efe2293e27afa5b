"""The errors that the user can put right, and help with wording them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_CONTROL = re.compile(r"[\0-\t\v-\x1f\x7f-\x9f]")


class InputError(ValueError):
    """Data, settings or a run folder that cannot be used. The message names the cause."""

    def __str__(self) -> str:
        return printable(super().__str__())


class DivergenceError(RuntimeError):
    """Training has produced NaN or infinity."""


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Makes an `OSError` name `path`. That of a full disk, or of a network drive without locks, names no place."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def printable(text: str) -> str:
    """With control characters spelt out, so that a name cannot steer the terminal. Lines stay lines."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def some(names: Sequence[str], limit: int = 10) -> str:
    """The first few names, for a message of one line."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def listing(lines: Sequence[str], limit: int = 200) -> str:
    """The first lines, indented, to follow a message."""
    rest = [f"and {len(lines) - limit:,} more"] if len(lines) > limit else []
    return "".join(f"\n  {line}" for line in [*lines[:limit], *rest])


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
