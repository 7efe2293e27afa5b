"""Many runs as the paper's kind of table: a row per variant, a column per source, and mean ± deviation over seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import NamedTuple

from d3gu_ext.report.published import Published, published
from d3gu_ext.report.results import Results
from d3gu_ext.report.spreadsheet import to_csv

MEAN = "mean"
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": "$<$", ">": "$>$"}
    | {"|": r"\textbar{}", "[": "{[}", "*": "{*}", "±": r"$\pm$", "→": r"$\rightarrow$"}
)


class Task(NamedTuple):
    """A column: a source with its targets."""

    name: str
    benchmark: str | None  # if it is one of the paper's tasks,
    source: str  # then under this name


@dataclass(frozen=True)
class Variant:
    """A row: one point of the grid."""

    name: Mapping[str, str]  # the settings that tell it from the other rows
    sampler: str
    loss: str
    as_published: bool = True  # whether its budget, α, β and temperature are the paper's
    runs: dict[Task, list[Results]] = field(default_factory=dict)  # one for each seed


class Score(NamedTuple):
    mean: float
    deviation: float | None  # the sample standard deviation over seeds; None for one seed
    unpicked: float | None  # the mean without the labelled images
    published: Published | None


@dataclass(frozen=True)
class Comparison:
    variants: list[Variant]

    def scores(self, variant: Variant, labels: int) -> Iterator[tuple[str, Score | None]]:
        """For each task by name, and then for their mean. None where a run has no stage with that many labels."""
        for name, tasks in [*((task.name, [task]) for task in variant.runs), (MEAN, list(variant.runs))]:
            yield name, _score(variant, tasks, labels)

    def tables(self) -> Iterator[tuple[str, list[list[str]]]]:
        """A title and cells for the first round of labels and for the last, as in the paper."""
        runs = [run.stages for variant in self.variants for seeds in variant.runs.values() for run in seeds]
        for labels in sorted({stage.labels for stages in runs for stage in (*stages[1:2], stages[-1])}):
            header, rows = [*self.variants[0].name, *(task.name for task in self.variants[0].runs), MEAN], []
            for variant in self.variants:
                scores = [score for _, score in self.scores(variant, labels)]
                if any(scores):
                    rows.append([*variant.name.values(), *map(_cell, scores), *_remarks(scores[-1], variant.loss)])
            grid = [[*header, "unpicked", "published"], *rows]
            yield (
                f"Accuracy in % with {labels:,} labels",
                grid if any(row[-1] for row in rows) else [r[:-1] for r in grid],
            )

    def as_text(self) -> str:
        blocks = []
        for title, grid in self.tables():
            widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
            blocks.append("\n".join([title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in grid)]))
        return "\n\n".join(blocks) + "\n"

    def as_latex(self) -> str:
        """It needs the package booktabs."""
        lines = []
        for title, grid in self.tables():
            header, *rows = (" & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\" for row in grid)
            lines += [r"\begin{table}", r"\centering", rf"\caption{{{title.translate(_LATEX_ESCAPES)}}}"]
            lines += [rf"\begin{{tabular}}{{{'l' * len(grid[0])}}}", r"\toprule", header, r"\midrule", *rows]
            lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
        return "\n".join(lines)

    def as_csv(self) -> str:
        """Every stage, with a line for each variant, number of labels and task."""
        lines: list[list[object]] = []
        for variant in self.variants:
            counts = {stage.labels for seeds in variant.runs.values() for run in seeds for stage in run.stages}
            for labels in sorted(counts):
                for task, score in self.scores(variant, labels):
                    if score:
                        figure, loss = score.published or (None, None)
                        numbers = (None if number is None else round(number, 2) for number in (*score[:3], figure))
                        lines.append([*variant.name.values(), labels, task, *numbers, loss])
        columns = "labels", "task", "accuracy", "deviation", "unpicked", "published", "published_loss"
        return to_csv([*self.variants[0].name, *columns], lines).decode()


def _score(variant: Variant, tasks: Sequence[Task], labels: int) -> Score | None:
    by_seed = [
        [stage for run in runs for stage in run.stages if stage.labels == labels]
        for runs in zip(*(variant.runs[task] for task in tasks), strict=True)
    ]
    if any(len(stages) < len(tasks) for stages in by_seed):
        return None
    accuracies = [fmean(stage.accuracy for stage in stages) for stages in by_seed]
    unpicked = [stage.accuracy_unpicked for stages in by_seed for stage in stages]
    in_paper = variant.as_published and all(task.benchmark for task in tasks)
    benchmark, sources = tasks[0].benchmark if in_paper else None, [task.source for task in tasks]
    return Score(
        fmean(accuracies),
        stdev(accuracies) if len(accuracies) > 1 else None,
        None if None in unpicked else fmean(each or 0 for each in unpicked),
        published(benchmark, labels, variant.sampler, variant.loss, sources) if benchmark else None,
    )


def _cell(score: Score | None) -> str:
    if score is None:
        return ""
    return f"{score.mean:.2f}" + ("" if score.deviation is None else f" ± {score.deviation:.2f}")


def _remarks(score: Score | None, loss: str) -> tuple[str, str]:
    unpicked = f"{score.unpicked:.2f}" if score and score.unpicked is not None else ""
    if not (score and score.published):
        return unpicked, ""
    return unpicked, f"{score.published.accuracy:.2f}" + (
        "" if score.published.loss == loss else f" ({score.published.loss})"
    )
