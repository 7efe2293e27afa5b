"""DiaNA's diagnostics, of one experiment and of a comparison."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean

from d3gu_ext.report import plots
from d3gu_ext.report.page import Card, Cell, Section, Table, curve_cards, legend
from d3gu_ext.report.plots import Curve, Frame, Point
from d3gu_ext.report.results import Diagnostics, StageResult

TITLE = "DiaNA's diagnostics"
_CONSISTENCY = (
    "How often the prediction agrees with the similarity label, in %. An image is well learnt if its loss is at most "
    "the quantile, and those should agree more."
)
_SIDES = ("well learnt ≤", "underfitted >")
_CATEGORIES = {
    "cc": "confident, consistent",
    "uc": "uncertain, consistent",
    "ui": "uncertain, inconsistent",
    "ci": "confident, inconsistent",
}


def diagnostics_sections(stages: Sequence[StageResult]) -> list[Section]:
    """One section, or none for a run that did not divide its pool."""
    rounds = {number: stage.diagnostics for number, stage in enumerate(stages) if stage.diagnostics}
    if not rounds:
        return []

    def line(name: str, colour: int, measure: Callable[[Diagnostics], float | None]) -> Curve:
        values = {number: measure(each) for number, each in rounds.items()}
        return Curve(name, plots.colour(colour), [Point(x, y) for x, y in values.items() if y is not None])

    frame = Frame("round", "images in %", covers=(0, 100))
    halves = [
        line("well learnt", 2, lambda each: each.consistency[1].well_learnt),
        line("underfitted", 3, lambda each: each.consistency[1].underfitted),
    ]
    categories = [
        line("by the true class", 0, lambda each: each.category_accuracy),
        line("by the similarity label", 1, lambda each: each.category_agreement),
    ]
    aimed = fmean(100 * each.picked["ui"] / max(sum(each.picked.values()), 1) for each in rounds.values())
    cards = [
        *curve_cards("Consistency rate", "With the pool split at the median loss.", halves, frame),
        *curve_cards("Four-category accuracy", "How often the mixture finds the category.", categories, frame),
        _categories_card("The pool's categories", "", {number: each.categories for number, each in rounds.items()}),
        _categories_card(
            "The picks' categories",
            f"{aimed:.0f}% are uncertain and inconsistent, the kind that the sampler diana aims at.",
            {number: each.picked for number, each in rounds.items()},
        ),
        consistency_card(["round"], {(str(number),): [each] for number, each in rounds.items()}),
    ]
    return [Section(TITLE, "Of the pool, under the model that picked each round.", cards)]


def _categories_card(title: str, caption: str, rounds: Mapping[int, Mapping[str, int]]) -> Card:
    parts = [
        Curve(name, plots.colour(place), [Point(number, counts[key]) for number, counts in rounds.items()])
        for place, (key, name) in enumerate(_CATEGORIES.items())
    ]
    return Card(title, caption, plots.stacked_bars(parts, "round", "images"), legend(parts))


def consistency_card(names: Sequence[str], rows: Mapping[tuple[str, ...], Sequence[Diagnostics]]) -> Card:
    """Each row is the mean of its diagnostics."""
    quantiles = [rate.quantile for rate in next(iter(rows.values()))[0].consistency]
    header = [*names, *(f"{side}\N{NO-BREAK SPACE}{quantile:.0%}" for quantile in quantiles for side in _SIDES)]
    cells = []
    for name, group in rows.items():
        cells.append([*map(Cell, name)])
        for rates in zip(*(each.consistency for each in group), strict=True):
            cells[-1] += [_mean(rate.well_learnt for rate in rates), _mean(rate.underfitted for rate in rates)]
    return Card("Consistency rate by loss quantile", _CONSISTENCY, table=Table(header, cells, len(names)))


def _mean(rates: Iterable[float | None]) -> Cell:
    known = [rate for rate in rates if rate is not None]
    return Cell(f"{fmean(known):.1f}", value=fmean(known)) if known else Cell()
