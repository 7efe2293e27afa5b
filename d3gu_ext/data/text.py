"""Reading the text files that users write."""

import math
from pathlib import Path

from d3gu_ext.data.errors import InputError


def read_text(path: Path, most_megabytes: float = math.inf) -> str:
    try:
        if path.stat().st_size > most_megabytes * 10**6:
            raise InputError(f"{path} is larger than {most_megabytes:,} MB, the limit for a file of its kind")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
