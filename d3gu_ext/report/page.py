"""What a report is made of, and its one template."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from d3gu_ext.report import plots
from d3gu_ext.report.plots import Curve
from d3gu_ext.report.templating import renderer

_render = renderer("d3gu_ext.report")


class Cell(NamedTuple):
    text: str = ""
    note: str = ""  # in small print
    value: float | None = None  # shades the cell, from the table's lowest to its highest
    colour: str | None = None  # of the curve that the row has in the plots


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    names: int = 1  # how many columns say what the row is

    def extremes(self) -> tuple[float, float]:
        values = [cell.value for row in self.rows for cell in row if cell.value is not None]
        return min(values, default=0), max(values, default=0)


class Bar(NamedTuple):
    name: str
    note: str
    share: float  # of the whole width


class Pick(NamedTuple):
    path: str
    domain: str
    suggestion: str
    label: str | None  # None until it is answered
    wrong: bool | None  # whether the suggestion was; None without a class to tell by
    thumbnail: str | None


@dataclass(frozen=True)
class Card:
    """A title over any of the kinds of content."""

    title: str
    caption: str = ""
    plot: str | None = None
    legend: Sequence[tuple[str, str]] = ()  # names with their colours
    scale: Sequence[str] = ()  # colours from certain to unsure
    table: Table | None = None
    bars: Sequence[Bar] = ()
    picks: Sequence[Pick] = ()
    wide: bool = False


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    cards: Sequence[Card] = ()
    parts: Sequence["Section"] = ()
    folded: bool = False


class Headline(NamedTuple):
    figure: str
    meaning: str


@dataclass
class Page:
    kind: str
    title: str
    summary: str
    settings: Mapping[str, str]
    notices: list[str] = field(default_factory=list)
    headlines: list[Headline] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)

    def as_html(self) -> bytes:
        return _render("report.html", page=self)


def curve_cards(
    title: str,
    caption: str,
    lines: Iterable[Curve],
    x_label: str = "target labels",
    y_label: str = "accuracy in %",
    ticks: Mapping[float, str] | None = None,
) -> list[Card]:
    """One card, or none if no line has a point."""
    if not (drawn := [line for line in lines if line.points]):
        return []
    return [Card(title, caption, plots.curves(drawn, x_label, y_label, ticks), legend(drawn))]


def legend(lines: Iterable[Curve]) -> list[tuple[str, str]]:
    return [(line.name, line.colour) for line in lines if line.name]


def as_typed(value: object) -> str:
    """A setting's value as it is given on the command line."""
    if isinstance(value, list):
        return ", ".join(map(as_typed, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
