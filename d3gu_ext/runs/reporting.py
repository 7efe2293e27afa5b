"""Writing the report, on request and at the end of a run."""

import shlex
from pathlib import Path

from d3gu_ext.data import ranks
from d3gu_ext.data.errors import InputError
from d3gu_ext.data.progress import Progress
from d3gu_ext.data.tree import require_folder
from d3gu_ext.runs.files import write_atomically


def write_report(folder: str | Path, *, out: str | Path | None = None, data: str | Path | None = None) -> Path:
    """Writes the report of a run or of a comparison, finished or not, and returns its path; see docs/report.md.

    `out` is `folder/report.html` unless given. `data` is the data folder, for thumbnails that the run has not kept.
    Raises `InputError`, a `ValueError`, if `folder` holds no results.

    >>> write_report("run")
    PosixPath('run/report.html')
    """
    from d3gu_ext.runs.gathering import gather  # here, so that a run starts without matplotlib

    folder = Path(folder).expanduser()
    out, data = Path(out).expanduser() if out else folder / "report.html", Path(data).expanduser() if data else None
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise InputError(f"--out takes the name of an .html file, got {out}")
    if data:
        require_folder(data, "data")
    write_atomically(out, gather(folder, data).as_html())
    return out


@ranks.first_only
def leave_report(folder: Path, progress: Progress) -> None:
    """Ends a run. Its results are saved by now, and no fault in drawing them may keep them from the caller."""
    try:
        progress.say(f"The report is {write_report(folder)}")
    except Exception as error:
        reason = error if isinstance(error, OSError) else repr(error)
        progress.say(f"The results are saved, but d3gu-run report {shlex.quote(str(folder))} failed: {reason}")
