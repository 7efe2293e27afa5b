"""Accuracy and picks per domain and stage, for the terminal."""

from rich import box
from rich.table import Column, Table
from rich.text import Text

from d3gu_ext.report.results import Results, StageResult


def results_table(results: Results) -> Table:
    """A row per stage and a column per target, or a row per target when those are the more numerous."""
    targets = list(results.stages[0].domains)
    grid = [["stage", "labels", *targets, "mean", "mean, unpicked"]]
    grid += [[str(number), *_cells(stage)] for number, stage in enumerate(results.stages)]
    if len(targets) > max(3, len(results.stages)):
        grid = [list(row) for row in zip(*grid, strict=True)]
    columns = [Column(Text(heading), justify="right", overflow="fold") for heading in grid[0]]
    table = Table(*columns, box=box.SIMPLE_HEAD, caption="accuracy in % (+ images picked)")
    for row in grid[1:]:
        table.add_row(*map(Text, row))
    return table


def _cells(stage: StageResult) -> list[str]:
    domains = [
        f"{domain.accuracy:.1f}" + (f" (+{domain.picked})" if stage.picks else "") for domain in stage.domains.values()
    ]
    unpicked = "-" if stage.accuracy_unpicked is None else f"{stage.accuracy_unpicked:.1f}"
    return [f"{stage.labels:,}", *domains, f"{stage.accuracy:.1f}", unpicked]
