"""The command `report`."""

from pathlib import Path
from typing import Annotated

import typer

from d3gu_ext.cli.options import option


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder, or the folder of a comparison.")],
    out: Annotated[Path | None, option("FILE", "The page to write.", "DIR/report.html")] = None,
    data: Annotated[Path | None, option("DIR", "The data folder, for thumbnails that the run has not kept.")] = None,
) -> None:
    """Write one HTML page of a run's or a comparison's results, which opens anywhere."""
    from d3gu_ext.runs.reporting import write_report

    typer.echo(f"The report is {write_report(folder, out=out, data=data)}")
