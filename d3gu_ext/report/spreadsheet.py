"""Writing CSV in which names stay text."""

import csv
import io
from collections.abc import Iterable, Sequence

GUARDED = tuple("=+-@\t\r'")  # a spreadsheet would run text that starts so, unless an apostrophe comes first


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    table = io.StringIO()
    csv.writer(table).writerows(map(_guarded, row) for row in (header, *rows))
    text = table.getvalue()
    # Excel needs the byte-order mark to see UTF-8, and other programs are better off without.
    return text.encode("ascii" if text.isascii() else "utf-8-sig", errors="backslashreplace")


def _guarded(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(GUARDED) else value


def unguarded(value: str) -> str:
    return value[1:] if value.startswith("'") and value[1:].startswith(GUARDED) else value
