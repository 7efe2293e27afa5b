"""The report of a comparison."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from d3gu_ext.data.errors import count, some
from d3gu_ext.report import plots
from d3gu_ext.report.comparison import MEAN, Comparison, Spread, Task, Variant, accuracy, domain_distance
from d3gu_ext.report.page import Card, Cell, Headline, Page, Section, Table, curve_cards
from d3gu_ext.report.plots import Curve, Point

_MOST_CURVES = 16
_MOST_TASKS = 30


def comparison_page(comparison: Comparison, shared: Mapping[str, str], unfinished: int) -> Page:
    """`shared` are the settings in which the runs agree."""
    page = Page("Comparison", "No run has finished yet", "", shared)
    if unfinished:
        page.notices.append(f"Left out {count(unfinished, 'unfinished run')}. The comparison's command goes on.")
    if not (variants := comparison.variants):
        return page
    tasks = list(variants[0].runs)
    runs = sum(bool(run.stages) for variant in variants for seeds in variant.runs.values() for run in seeds)
    page.title = f"{count(len(variants), 'variant')} of {', '.join(variants[0].name)}"
    page.summary = f"{count(runs, 'run')}, from {some([task.name for task in tasks], 6)}"
    page.headlines += _headlines(variants, tasks)
    page.sections += [_accuracy(comparison, tasks), *_sweeps(variants), *_distances(variants, tasks)]
    return page


def _name(variant: Variant, without: str = "") -> str:
    if len(variant.name) == 1 and not without and _number(*variant.name.values()) is None:
        return next(iter(variant.name.values())) if "sampler" in variant.name else " ".join(*variant.name.items())
    return ", ".join(f"{setting} {value}" for setting, value in variant.name.items() if setting != without)


def _point(x: float, spread: Spread) -> Point:
    deviation = spread.deviation or 0
    return Point(x, spread.mean, (spread.mean - deviation, spread.mean + deviation))


def _final(variant: Variant, tasks: Sequence[Task]) -> Spread | None:
    return variant.at(variant.label_counts()[-1], tasks, accuracy)


def _headlines(variants: Sequence[Variant], tasks: Sequence[Task]) -> Iterator[Headline]:
    finals = [(final, variant) for variant in variants if (final := _final(variant, tasks))]
    for final, variant in sorted(finals, key=lambda each: -each[0].mean)[:4]:
        figure = f"{final.mean:.1f}%" + ("" if final.deviation is None else f" ± {final.deviation:.1f}")
        yield Headline(figure, f"{_name(variant)}, with {count(variant.label_counts()[-1], 'label')}")


def _accuracy(comparison: Comparison, tasks: Sequence[Task]) -> Section:
    def rank(variant: Variant) -> tuple[bool, float]:
        final = _final(variant, tasks) or _final(variant, _tasks_of([variant])[:1])
        return len(_tasks_of([variant])) < len(tasks), -final.mean if final else 0

    def card(title: str, tasks: Sequence[Task]) -> list[Card]:
        lines = []
        for number, variant in enumerate(best):
            spreads = {labels: variant.at(labels, tasks, accuracy) for labels in variant.label_counts()}
            points = [_point(labels, spread) for labels, spread in spreads.items() if spread]
            lines.append(Curve(_name(variant), plots.colour(number), points))
        return curve_cards(title, "", lines)

    best = sorted(comparison.variants, key=rank)[:_MOST_CURVES]
    text = "Means over the seeds, with a band of one standard deviation. The legends start with the best."
    if len(best) < len(comparison.variants):
        text += f" The plots show the best {len(best)} variants."
    cards = card("Mean over the sources", tasks) if len(tasks) > 1 else []
    cards += [each for task in tasks[:_MOST_TASKS] for each in card(f"From {task.name}", [task])]
    names = len(best[0].name)
    for title, (header, *rows) in comparison.tables():
        mean = names + len(tasks)
        cells = [
            [
                Cell(text, value=float(text.split()[0]) if place == mean and text else None)
                for place, text in enumerate(row)
            ]
            for row in rows
        ]
        cards.append(Card(title, table=Table(header, cells, names), wide=True))
    return Section("Accuracy", text, cards)


def _sweeps(variants: Sequence[Variant]) -> Iterator[Section]:
    """For each setting with numbers for values, a curve for each combination of the other settings."""
    for setting in variants[0].name:
        groups: dict[str, dict[float, Variant]] = defaultdict(dict)
        for variant in variants:
            if (value := _number(variant.name[setting])) is not None:
                groups[_name(variant, without=setting)][value] = variant
        swept = {name: group for name, group in groups.items() if len(group) > 1}
        if swept and (cards := list(_sweep_cards(setting, dict([*swept.items()][:_MOST_CURVES])))):
            yield Section(f"Sweep of {setting}", "The values are spaced evenly, whatever their size.", cards)


def _sweep_cards(setting: str, groups: Mapping[str, Mapping[float, Variant]]) -> Iterator[Card]:
    variants = [variant for group in groups.values() for variant in group.values()]
    if not (tasks := _tasks_of(variants)):
        return
    values = sorted({value for group in groups.values() for value in group})
    ticks: dict[float, str] = {place: f"{value:g}" for place, value in enumerate(values)}
    last = min(len(variant.label_counts()) for variant in variants) - 1
    for stage in sorted({0, min(1, last), last}):  # by stage, as the budget may be what is swept
        lines = []
        for number, (name, group) in enumerate(groups.items()):
            spreads = {value: each.at(each.label_counts()[stage], tasks, accuracy) for value, each in group.items()}
            points = sorted(_point(values.index(value), spread) for value, spread in spreads.items() if spread)
            lines.append(Curve(name, plots.colour(number), points))
        if stage < last and all(len({point.y for point in line.points}) == 1 for line in lines):
            continue  # the setting has no effect yet
        counts = {variant.label_counts()[stage] for variant in variants}
        title = f"With {count(min(counts), 'label')}" if len(counts) == 1 else f"After stage {stage}"
        yield from curve_cards(title, f"From {some([task.name for task in tasks], 6)}.", lines, setting, ticks=ticks)


def _distances(variants: Sequence[Variant], tasks: Sequence[Task]) -> Iterator[Section]:
    def cell(spread: Spread | None) -> Cell:
        return Cell(spread.text(3), value=spread.mean) if spread else Cell()

    columns = [*([task] for task in tasks), tasks]
    rows = [
        [Cell(_name(variant)), *(cell(variant.at(0, column, domain_distance)) for column in columns)]
        for variant in variants
    ]
    if any(cell.text for row in rows for cell in row[1:]):
        table = Table(["", *(task.name for task in tasks), MEAN], rows)
        text = "The mean distance between the features of two domains, over the mean distance within the source."
        yield Section("Domain distances", text, [Card("After pretraining", table=table, wide=True)])
    else:
        yield Section("Domain distances", "These runs have none: an earlier version made them, or they had no source.")


def _tasks_of(variants: Iterable[Variant]) -> list[Task]:
    """Those that all of them have been run on."""
    first, *others = variants
    return [task for task in first.runs if all(any(run.stages for run in each.runs[task]) for each in (first, *others))]


def _number(value: str) -> float | None:
    try:
        return float(value)
    except ValueError:
        return None
