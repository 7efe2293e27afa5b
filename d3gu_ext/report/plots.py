"""The report's plots, as data URLs.

Legends and titles are left to the page. So no user's name meets matplotlib's formulas or its few fonts, and a long
name wraps.
"""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from d3gu_ext.report.analyses import PoolMap
from d3gu_ext.report.thumbnails import data_url

GREY = "#7d8594"  # legible on a light page and on a dark one
_COLOURS = (
    *("#3b76e8", "#f08c1a", "#1fa579", "#dc4a5f", "#9163d9", "#1cb5d4", "#a5714b", "#e377c2", "#9aab1f", "#5f7286"),
    *("#9dbdf7", "#f7c778", "#8fdcae", "#f7a59c", "#c9b1ee", "#127585", "#d3b9a0", "#a3247c", "#52701a", "#b5bcc6"),
)
ENTROPY_COLOURS = ("#9db8dc", "#f2c14e", "#e8602c", "#8f1030")  # from certain to uniform
_ENTROPY = LinearSegmentedColormap.from_list("entropy", ENTROPY_COLOURS)
_MOST_TICKS = 8
# From the defaults, since the caller's own settings may ask for LaTeX. The salt makes the same plot the same bytes.
_STYLE = matplotlib.style.context(
    [
        "default",
        {
            "figure.figsize": (4.2, 2.9),
            "font.sans-serif": ["Segoe UI", "Helvetica Neue", "DejaVu Sans"],
            "svg.fonttype": "none",
            "svg.hashsalt": "d3gu",
            "savefig.transparent": True,
            "axes.grid": True,
            "axes.grid.axis": "y",
            "axes.axisbelow": True,
            "axes.formatter.useoffset": False,
            "grid.alpha": 0.25,
            **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color", "grid.color"), GREY),
            **dict.fromkeys((f"axes.spines.{side}" for side in ("left", "right", "top", "bottom")), False),
            **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
        },
    ]
)


class Point(NamedTuple):
    x: float
    y: float
    band: tuple[float, float] | None = None


class Curve(NamedTuple):
    name: str
    colour: str
    points: Sequence[Point]


class Frame(NamedTuple):
    x_label: str = "target labels"
    y_label: str = "accuracy in %"
    covers: Sequence[float] = ()  # values that the y axis takes in, so that a small change looks small
    ticks: Mapping[float, str] | None = None  # at the points' x, unless given


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


@_STYLE
def curves(lines: Sequence[Curve], frame: Frame) -> str:
    ticks = frame.ticks or {point.x: f"{point.x:,}" for line in lines for point in line.points}
    axes = _axes(frame.x_label, frame.y_label, ticks)
    few = len(lines) <= 6
    for line in reversed(lines):  # the first comes out on top
        x, y, _ = zip(*line.points, strict=True)
        low, high = zip(*(point.band or (point.y, point.y) for point in line.points), strict=True)
        axes.plot(x, y, "o-", color=line.colour, linewidth=2 if few else 1.3, markersize=4.5 if few else 3)
        if len(set(x)) > 1:
            axes.fill_between(x, low, high, color=line.colour, alpha=0.16 if few else 0.07, linewidth=0)
        else:
            axes.vlines(x, low, high, color=line.colour, alpha=0.3, linewidth=6)
    axes.update_datalim([(min(ticks), y) for y in frame.covers])
    return _svg(axes)


@_STYLE
def stacked_bars(parts: Sequence[Curve], x_label: str, y_label: str) -> str:
    """All `parts` have the same x."""
    x = [point.x for point in parts[0].points]
    axes, bottom = _axes(x_label, y_label, {each: f"{each:,}" for each in x}), np.zeros(len(x))
    for part in parts:
        heights = [point.y for point in part.points]
        axes.bar(x, heights, 0.65, bottom=bottom, color=part.colour)
        bottom = bottom + heights
    axes.set_xlim(x[0] - 0.75, x[-1] + 0.75)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return _svg(axes)


@_STYLE
def pool_maps(pool: PoolMap, domain_colours: Sequence[str]) -> tuple[str, str]:
    """The pool with its picks marked in black, coloured by domain and by entropy."""
    figure = Figure(figsize=(5.0, 3.2), dpi=160)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.set_aspect("equal", adjustable="datalim")
    shuffled = np.random.default_rng(0).permutation(len(pool.sample.x))  # or the last domain would hide the others
    sample = {name: np.array(values)[shuffled] for name, values in pool.sample}
    picks = {name: np.array(values) for name, values in pool.picks}
    dot, ring = np.clip(12_000 / len(pool.sample.x), 8, 30), min(4_000 / len(pool.picks.x), 42)
    if ring < 12:  # so many rings would hide the pool, so they close up to specks
        ring = 0.4
    layers = (
        axes.scatter(sample["x"], sample["y"], dot, alpha=0.6, linewidths=0),
        axes.scatter(picks["x"], picks["y"], ring, edgecolors="#11151c", linewidths=1),
    )
    by_domain = [np.array(domain_colours)[spots["domain"]] for spots in (sample, picks)]
    by_entropy = [_ENTROPY(spots["entropy"].astype(float)) for spots in (sample, picks)]
    urls = []
    for colours in (by_domain, by_entropy):
        for layer, faces in zip(layers, colours, strict=True):
            layer.set_facecolor(faces)
        figure.savefig(png := io.BytesIO(), format="png", metadata={"Software": None})
        urls.append(data_url("image/png", png.getvalue()))
    return urls[0], urls[1]


def _axes(x_label: str, y_label: str, ticks: Mapping[float, str]) -> Axes:
    axes = Figure().add_axes((0.16, 0.16, 0.81, 0.81))  # fixed margins take half the time of fitted ones
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    shown, gap = [min(ticks)], (max(ticks) - min(ticks)) / _MOST_TICKS
    for tick in sorted(ticks):
        if tick > shown[-1] + gap:
            shown.append(tick)
    axes.set_xticks(shown, [ticks[tick] for tick in shown])
    return axes


def _svg(axes: Axes) -> str:
    svg = io.BytesIO()
    cast(Figure, axes.figure).savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return data_url("image/svg+xml", svg.getvalue())
