"""Accuracy and picks per domain and stage, for the terminal."""

from rich import box
from rich.table import Column, Table
from rich.text import Text

from d3gu_ext.data.errors import printable
from d3gu_ext.report.results import Accuracy, JobResults, Results, StageResult, Standing


def results_table(results: Results) -> Table:
    """A row per stage and a column per target, or a row per target when those are the more numerous."""
    targets = list(results.stages[0].domains)
    grid = [["stage", "labels", *targets, "mean", "mean, unpicked"]]
    grid += [[str(number), *_cells(stage)] for number, stage in enumerate(results.stages)]
    if len(targets) > max(3, len(results.stages)):
        grid = [list(row) for row in zip(*grid, strict=True)]
    return _table(grid, "accuracy in % (+ images picked)")


def job_table(results: JobResults) -> Table:
    """All targets together after each stage, and each by itself after the last. Empty columns are left out."""
    grid = [["stage", "domain", "images", "labels", "changed", "validation", "audit"]]
    grid += [[str(number), "all", *_standing(stage)] for number, stage in enumerate(results.stages)]
    grid += [["", name, *_standing(domain)] for name, domain in results.stages[-1].domains.items()]
    columns = {column[0]: column for column in zip(*grid, strict=True) if any(column[1:])}
    caption = []
    if "changed" in columns:
        caption.append("changed: predictions, since the stage before")
    if columns.keys() & {"validation", "audit"}:
        caption.append("accuracy in % (95% interval) n=images")
    return _table([list(row) for row in zip(*columns.values(), strict=True)], "\n".join(caption))


def _standing(standing: Standing) -> list[str]:
    changed = "" if standing.changed is None else f"{standing.changed:,} ({standing.changed_percent():.1f}%)"
    intervals = map(_interval, [standing.validation, standing.audit])
    return [f"{standing.images:,}", f"{standing.labels:,}", changed, *intervals]


def _interval(measured: Accuracy | None) -> str:
    return f"{measured.accuracy:.1f} ({measured.low:.0f}-{measured.high:.0f}) n={measured.images}" if measured else ""


def _table(grid: list[list[str]], caption: str) -> Table:
    columns = [Column(Text(printable(heading)), justify="right", overflow="fold") for heading in grid[0]]
    table = Table(*columns, box=box.SIMPLE_HEAD, caption=caption)
    for row in grid[1:]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _cells(stage: StageResult) -> list[str]:
    domains = [
        f"{domain.accuracy:.1f}" + (f" (+{domain.picked})" if stage.picks else "") for domain in stage.domains.values()
    ]
    unpicked = "-" if stage.accuracy_unpicked is None else f"{stage.accuracy_unpicked:.1f}"
    return [f"{stage.labels:,}", *domains, f"{stage.accuracy:.1f}", unpicked]
