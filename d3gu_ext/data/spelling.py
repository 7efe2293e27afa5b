"""When two spellings are one name."""

import re
import unicodedata
from collections.abc import Sequence

_WHOLE_NUMBER = re.compile(r"0*(\d+)(\.0+)?")


def folded(name: str) -> str:
    """The same for names that differ only in letter case, or in how a system spells accents."""
    return unicodedata.normalize("NFC", name).casefold()


def class_key(name: str) -> str:
    """Also sets aside spaces and underscores, and the zeros that spreadsheets and pandas drop and add."""
    key = " ".join(folded(name).replace("_", " ").split()) or name.strip()
    return number[1] if len(key) < 20 and (number := _WHOLE_NUMBER.fullmatch(key)) else key


def as_found(typed: str, found: Sequence[str]) -> str:
    """The one name among those `found` that was typed, perhaps in another case or Unicode form; else what was typed."""
    alike = [name for name in found if folded(name) == folded(typed)]
    return alike[0] if len(alike) == 1 else typed
