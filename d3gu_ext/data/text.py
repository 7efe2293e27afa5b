"""Reading the text files that users write."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from d3gu_ext.data.errors import InputError


def read_text(path: Path, most_megabytes: float = math.inf) -> str:
    with _opened(path, most_megabytes) as file:
        return file.read()


def read_lines(path: Path, most_megabytes: float, longest: int) -> Iterator[str]:
    """One line in memory at a time, with its line end."""
    with _opened(path, most_megabytes) as file:
        for number, line in enumerate(iter(partial(file.readline, longest + 1), ""), start=1):
            if len(line) > longest and not line.endswith("\n"):
                raise InputError(f"{path}, line {number}: longer than {longest:,} characters, the limit for a line")
            yield line


@contextmanager
def _opened(path: Path, most_megabytes: float) -> Iterator[TextIO]:
    try:
        if path.stat().st_size > most_megabytes * 10**6:
            raise InputError(f"{path} is larger than {most_megabytes:,} MB, the limit for a file of its kind")
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
