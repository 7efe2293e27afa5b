"""The report of a comparison."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from d3gu_ext.data.errors import count, some
from d3gu_ext.report import plots
from d3gu_ext.report.comparison import MEAN, Comparison, Measure, Spread, Task, Variant, accuracy, domain_distance
from d3gu_ext.report.diagnostics import TITLE, consistency_card
from d3gu_ext.report.page import Card, Cell, Headline, Page, Section, Table, as_number, curve_cards
from d3gu_ext.report.plots import Curve, Frame, Point
from d3gu_ext.report.results import Results, StageResult
from d3gu_ext.report.sections import DISTANCES, NO_DISTANCES

_MOST_CURVES = 16
_MOST_TASKS = 30


class _Final(NamedTuple):
    variant: Variant
    labels: int
    accuracy: Spread


def comparison_page(comparison: Comparison, shared: dict[str, str], unfinished: int) -> Page:
    """`shared` are the settings in which the runs agree."""
    page = Page("Comparison", "No run has finished yet", "", shared)
    if unfinished:
        page.notices.append(f"Left out {count(unfinished, 'unfinished run')}. If it was stopped, run compare again.")
    if not (variants := comparison.variants):
        return page
    tasks = list(variants[0].runs)
    runs = sum(bool(run.stages) for variant in variants for seeds in variant.runs.values() for run in seeds)
    page.title = f"Accuracy by {', '.join(variants[0].name)}"
    page.summary = (
        f"{count(runs, 'run')} of {count(len(variants), 'variant')}, from {some([task.name for task in tasks], 6)}. "
        "For one run's targets, picks and confusions, give its folder under runs to d3gu-run report."
    )
    page.headlines += _headlines(variants, tasks)
    page.sections += [_accuracy(comparison, tasks), *_sweeps(variants), _pick_errors(variants, tasks)]
    page.sections += [*_diagnostics(variants, tasks), _distances(variants, tasks)]
    return page


def _names(variants: Sequence[Variant], without: str = "") -> list[str]:
    """By the settings that tell these variants apart. A sampler's name speaks for itself."""
    settings = [setting for setting in variants[0].name if setting != without]
    telling = [setting for setting in settings if len({variant.name[setting] for variant in variants}) > 1]
    return [
        ", ".join(f"{setting} {variant.name[setting]}".removeprefix("sampler ") for setting in telling or settings)
        for variant in variants
    ]


def _point(x: float, spread: Spread) -> Point:
    deviation = spread.deviation or 0
    return Point(x, spread.mean, (spread.mean - deviation, spread.mean + deviation))


def _ranked(variants: Sequence[Variant], tasks: Sequence[Task]) -> list[_Final]:
    """Those that have been run on all `tasks`, at the last stage that these share, the most accurate first."""
    finals = []
    for variant in variants:
        spreads = {labels: variant.at(labels, tasks, accuracy) for labels in variant.label_counts()}
        finals += [_Final(variant, labels, spread) for labels, spread in spreads.items() if spread][-1:]
    return sorted(finals, key=lambda final: -final.accuracy.mean)


def _headlines(variants: Sequence[Variant], tasks: Sequence[Task]) -> Iterator[Headline]:
    if ranked := _ranked(variants, tasks):
        for final, name in zip(ranked[:4], _names([final.variant for final in ranked]), strict=False):
            mean, _, deviation = final.accuracy.text(1).partition(" ")
            yield Headline(f"{mean}%", f"{name}, with {count(final.labels, 'label')}", deviation)


def _curves(variants: Sequence[Variant], tasks: Sequence[Task], measure: Measure) -> Iterator[Curve]:
    """Of the most accurate variants. Each has one colour all over the page."""
    ranked = [final.variant for final in _ranked(variants, tasks)]
    for variant, name in zip(ranked[:_MOST_CURVES], _names(ranked or variants), strict=False):
        spreads = {labels: variant.at(labels, tasks, measure) for labels in variant.label_counts()}
        points = [_point(labels, spread) for labels, spread in spreads.items() if spread]
        yield Curve(name, plots.colour(variants.index(variant)), points)


def _accuracy(comparison: Comparison, tasks: Sequence[Task]) -> Section:
    variants = comparison.variants
    text = "Means over the seeds, with a band of one standard deviation. Each legend starts with the most accurate."
    if len(variants) > _MOST_CURVES:
        text += f" A plot shows the best {_MOST_CURVES} variants."
    columns = {"Mean over the sources": tasks} if len(tasks) > 1 else {}
    columns |= {f"From {task.name}": [task] for task in tasks[:_MOST_TASKS]}
    cards = [
        card
        for title, some_tasks in columns.items()
        for card in curve_cards(title, "", _curves(variants, some_tasks, accuracy))
    ]
    names = len(variants[0].name)
    for title, (header, *rows) in comparison.tables():
        cells = [[*map(Cell, row[:names]), *map(_cell, row[names:])] for row in rows]
        cards.append(Card(title, table=Table(header, cells, names, by_column=True), wide=True))
    return Section("Accuracy", text, cards)


def _sweeps(variants: Sequence[Variant]) -> Iterator[Section]:
    """For each setting with numbers for values, a curve for each combination of the other settings."""
    for setting in variants[0].name:
        groups: dict[str, dict[float, Variant]] = defaultdict(dict)
        for variant, others in zip(variants, _names(variants, without=setting), strict=True):
            if (value := as_number(variant.name[setting])) is not None:
                groups[others][value] = variant
        swept = [group for group in groups.values() if len(group) > 1][:_MOST_CURVES]
        if swept and (cards := list(_sweep_cards(setting, swept))):
            yield Section(f"Sweep of {setting}", "The values are spaced evenly, whatever their size.", cards)


def _sweep_cards(setting: str, groups: Sequence[Mapping[float, Variant]]) -> Iterator[Card]:
    variants = [variant for group in groups for variant in group.values()]
    if not (tasks := _tasks_of(variants)):
        return
    names = _names([next(iter(group.values())) for group in groups], without=setting)
    values = sorted({value for group in groups for value in group})
    ticks: dict[float, str] = {place: f"{value:g}" for place, value in enumerate(values)}
    last = min(len(variant.label_counts()) for variant in variants) - 1
    for stage in sorted({0, min(1, last), last}):  # by stage, as the budget may be what is swept
        lines = []
        for number, (name, group) in enumerate(zip(names, groups, strict=True)):
            spreads = {value: each.at(each.label_counts()[stage], tasks, accuracy) for value, each in group.items()}
            points = sorted(_point(values.index(value), spread) for value, spread in spreads.items() if spread)
            lines.append(Curve(name, plots.colour(number), points))
        if stage < last and all(len({point.y for point in line.points}) == 1 for line in lines):
            continue  # the setting has no effect yet
        counts = {variant.label_counts()[stage] for variant in variants}
        title = f"With {count(min(counts), 'label')}" if len(counts) == 1 else f"After stage {stage}"
        yield from curve_cards(
            title, f"From {some([task.name for task in tasks], 6)}.", lines, Frame(setting, ticks=ticks)
        )


def _pick_errors(variants: Sequence[Variant], tasks: Sequence[Task]) -> Section:
    def mean_error(run: Results) -> float | None:
        errors = [stage.pick_error for stage in run.stages if stage.pick_error is not None]
        return fmean(errors) if errors else None

    title = "Error rate of the picks"
    if not (table := _table(variants, tasks, mean_error, digits=1)):
        return Section(title, "These runs have picked nothing, or the version that made them did not keep it.")
    lines = _curves(variants, tasks, lambda stage: stage.pick_error)
    cards = curve_cards(
        "Of each round", "The mean over the sources.", lines, Frame(y_label="picks in %", covers=(0, 100))
    )
    cards.append(Card("Mean over the rounds", table=table, wide=len(table.header) > 6))
    return Section(title, "How many picks the model had wrong when they were picked, in %.", cards)


def _diagnostics(variants: Sequence[Variant], tasks: Sequence[Task]) -> Iterator[Section]:
    def category_accuracy(stage: StageResult) -> float | None:
        return stage.diagnostics.category_accuracy if stage.diagnostics else None

    rows = {
        tuple(variant.name.values()): rounds
        for variant in variants
        if (rounds := [stage.diagnostics for stage in variant.stages() if stage.diagnostics])
    }
    if rows:
        lines, frame = _curves(variants, tasks, category_accuracy), Frame(y_label="images in %", covers=(0, 100))
        cards = curve_cards("Four-category accuracy", "By the true class.", lines, frame)
        text = "Of the pool, under the model that picked each round. The table gives means over all rounds."
        yield Section(TITLE, text, [consistency_card([*variants[0].name], rows), *cards])


def _distances(variants: Sequence[Variant], tasks: Sequence[Task]) -> Section:
    if not (table := _table(variants, tasks, lambda run: domain_distance(run.stages[0]), digits=3)):
        return Section("Domain distances", NO_DISTANCES)
    return Section("Domain distances", DISTANCES, [Card("After pretraining", table=table, wide=True)])


def _table(
    variants: Sequence[Variant], tasks: Sequence[Task], measure: Callable[[Results], float | None], digits: int
) -> Table | None:
    """A row for each variant that has the measure, and a column for each task and for their mean."""
    rows = []
    for variant in variants:
        spreads = [variant.over_seeds(column, measure) for column in (*([task] for task in tasks), tasks)]
        if any(spreads):
            cells = [_cell(spread.text(digits) if spread else "") for spread in spreads]
            rows.append([*map(Cell, variant.name.values()), *cells])
    header = [*variants[0].name, *(task.name for task in tasks), MEAN]
    return Table(header, rows, len(variants[0].name), by_column=True) if rows else None


def _cell(text: str) -> Cell:
    """From a mean and what follows it."""
    mean, _, rest = text.partition(" ")
    return Cell(mean, rest, as_number(mean))


def _tasks_of(variants: Sequence[Variant]) -> list[Task]:
    """Those that all of them have been run on."""
    return [task for task in variants[0].runs if all(variant.stages([task]) for variant in variants)]
