"""Many runs as the paper's kind of table: a row per variant, a column per source, and mean ± deviation over seeds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import NamedTuple

from d3gu_ext.data.errors import printable
from d3gu_ext.report.published import Published, published
from d3gu_ext.report.results import Results, StageResult
from d3gu_ext.report.spreadsheet import to_csv

MEAN = "mean"
_CSV_COLUMNS = ("labels", "task", "accuracy", "deviation", "unpicked", "published", "published_loss", "domain_distance")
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


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # the sample standard deviation over seeds; None for one seed

    def text(self, digits: int = 2) -> str:
        return f"{self.mean:.{digits}f}" + ("" if self.deviation is None else f" ± {self.deviation:.{digits}f}")


Measure = Callable[[StageResult], float | None]


def accuracy(stage: StageResult) -> float:
    return stage.accuracy


def domain_distance(stage: StageResult) -> float | None:
    return stage.domain_distances.mean if stage.domain_distances else None


@dataclass(frozen=True)
class Variant:
    """A row: one point of the grid."""

    name: Mapping[str, str]  # the settings that tell it from the other rows
    sampler: str
    loss: str
    as_published: bool = True  # whether its budget, α, β and temperature are the paper's
    runs: dict[Task, list[Results]] = field(default_factory=dict)  # one for each seed; empty if it is missing

    def stages(self, tasks: Sequence[Task] = ()) -> list[StageResult]:
        """Of the runs on these tasks, or on all."""
        return [stage for task in tasks or self.runs for run in self.runs[task] for stage in run.stages]

    def label_counts(self) -> list[int]:
        return sorted({stage.labels for stage in self.stages()})

    def over_seeds(self, tasks: Sequence[Task], measure: Callable[[Results], float | None]) -> Spread | None:
        """Of the mean over `tasks`, for the seeds that have the measure in all of them."""
        seeds = zip(*(self.runs[task] for task in tasks), strict=True)
        by_seed = [[measure(run) if run.stages else None for run in runs] for runs in seeds]
        means = [fmean(value or 0 for value in values) for values in by_seed if None not in values]
        return Spread(fmean(means), stdev(means) if len(means) > 1 else None) if means else None

    def at(self, labels: int, tasks: Sequence[Task], measure: Measure) -> Spread | None:
        """The same for the stage with that many labels."""
        return self.over_seeds(
            tasks, lambda run: next((measure(stage) for stage in run.stages if stage.labels == labels), None)
        )


class Score(NamedTuple):
    mean: float
    deviation: float | None
    unpicked: float | None  # the mean without the labelled images
    published: Published | None
    distance: Spread | None  # the normalised domain distance


@dataclass(frozen=True)
class Comparison:
    variants: list[Variant]

    def scores(self, variant: Variant, labels: int) -> Iterator[tuple[str, Score | None]]:
        """For each task by name, and then for their mean. None where a run has no stage with that many labels."""
        for name, tasks in [*((task.name, [task]) for task in variant.runs), (MEAN, list(variant.runs))]:
            yield name, _score(variant, tasks, labels)

    def tables(self) -> Iterator[tuple[str, list[list[str]]]]:
        """A title and cells for the first round of labels and for the last, as in the paper.

        Variants whose pretrainings differ are also compared with no labels, and then by their domain distance too.
        """
        runs = [run.stages for variant in self.variants for seeds in variant.runs.values() for run in seeds]
        counts = {stage.labels for stages in runs for stage in (*stages[1:2], *stages[-1:])}
        for labels in sorted(counts | ({0} if self.pretrainings_differ() else set())):
            header, rows = [*self.variants[0].name, *(task.name for task in self.variants[0].runs), MEAN], []
            for variant in self.variants:
                scores = [score for _, score in self.scores(variant, labels)]
                if any(scores):
                    remarks = _remarks(scores[-1], variant.loss, labels)
                    rows.append([*variant.name.values(), *map(_cell, scores), *remarks])
            columns = zip([*header, "unpicked", "domain distance", "published"], *rows, strict=True)
            kept = [column for place, column in enumerate(columns) if place < len(header) or any(column[1:])]
            yield f"Accuracy in % with {labels:,} labels", [list(row) for row in zip(*kept, strict=True)]

    def pretrainings_differ(self) -> bool:
        starts = (
            {variant.at(0, [task], measure) for variant in self.variants} - {None}
            for task in self.variants[0].runs
            for measure in (accuracy, domain_distance)
        )
        return any(len(spreads) > 1 for spreads in starts)

    def as_text(self) -> str:
        blocks = []
        for title, cells in self.tables():
            grid = [[*map(printable, row)] for row in cells]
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
            for labels in variant.label_counts():
                for task, score in self.scores(variant, labels):
                    if score:
                        figure, loss = score.published or (None, None)
                        numbers = (None if number is None else round(number, 2) for number in (*score[:3], figure))
                        distance = round(score.distance.mean, 4) if score.distance else None
                        lines.append([*variant.name.values(), labels, task, *numbers, loss, distance])
        return to_csv([*self.variants[0].name, *_CSV_COLUMNS], lines).decode()


def _score(variant: Variant, tasks: Sequence[Task], labels: int) -> Score | None:
    if not (spread := variant.at(labels, tasks, accuracy)):
        return None
    unpicked = variant.at(labels, tasks, lambda stage: stage.accuracy_unpicked)
    in_paper = variant.as_published and all(task.benchmark for task in tasks)
    benchmark, sources = tasks[0].benchmark if in_paper else None, [task.source for task in tasks]
    return Score(
        *spread,
        unpicked.mean if unpicked else None,
        published(benchmark, labels, variant.sampler, variant.loss, sources) if benchmark else None,
        variant.at(labels, tasks, domain_distance),
    )


def _cell(score: Score | None) -> str:
    return Spread(score.mean, score.deviation).text() if score else ""


def _remarks(score: Score | None, loss: str, labels: int) -> tuple[str, str, str]:
    if score is None:
        return "", "", ""
    figure, their_loss = score.published or (None, loss)
    return (
        "" if score.unpicked is None else f"{score.unpicked:.2f}",
        score.distance.text(3) if score.distance and not labels else "",
        "" if figure is None else f"{figure:.2f}" + ("" if their_loss == loss else f" ({their_loss})"),
    )
