"""What a report is made of, and its one template."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from d3gu_ext.report import plots
from d3gu_ext.report.plots import Curve, Frame
from d3gu_ext.report.templating import renderer

_render = renderer("d3gu_ext.report")


class Cell(NamedTuple):
    text: str = ""
    note: str = ""  # in small print
    value: float | None = None  # shades the cell
    colour: str | None = None  # of the curve that the row has in the plots


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    names: int = 1  # how many columns say what the row is
    by_column: bool = False  # whether each column is shaded by itself

    def shades(self) -> list[list[float]]:
        """0 for a cell without a value, and from a little for the lowest value to 1 for the highest."""
        values = np.ma.masked_invalid(np.array([[cell.value for cell in row] for row in self.rows], dtype=float))
        axis = 0 if self.by_column else None
        shares = ((values - values.min(axis)) / values.ptp(axis)).filled(0.3)
        return np.where(np.ma.getmaskarray(values), 0, 0.12 + 0.88 * shares).round(2).tolist()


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
    note: str = ""  # in small print after the figure


@dataclass
class Page:
    kind: str
    title: str
    summary: str
    settings: dict[str, str]
    notices: list[str] = field(default_factory=list)
    headlines: list[Headline] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)

    def as_html(self) -> bytes:
        return _render("report.html", page=self)


def curve_cards(title: str, caption: str, lines: Iterable[Curve], frame: Frame | None = None) -> list[Card]:
    """One card, or none if no line has a point."""
    if not (drawn := [line for line in lines if line.points]):
        return []
    return [Card(title, caption, plots.curves(drawn, frame or Frame()), legend(drawn))]


def legend(lines: Iterable[Curve]) -> list[tuple[str, str]]:
    return [(line.name, line.colour) for line in lines if line.name]


def as_typed(value: object) -> str:
    """A setting's value as it is given on the command line."""
    if isinstance(value, list):
        return ", ".join(map(as_typed, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def as_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
