"""The report of a labelling job, whose accuracy is known only from validation and audit images."""

from collections.abc import Iterator, Mapping, Sequence

from d3gu_ext.data.errors import count
from d3gu_ext.report import plots, sections
from d3gu_ext.report.page import Card, Cell, Headline, Page, Section, Table, curve_cards
from d3gu_ext.report.plots import Curve, Frame, Point
from d3gu_ext.report.results import Accuracy, JobResults, JobStage, Standing
from d3gu_ext.report.sections import Round
from d3gu_ext.training.settings import Settings

_MEASURES = ("validation", "audit")
_UNKNOWN = "To measure it, continue with --audit N and answer those images, or with --validation DIR."


def job_page(settings: Settings, results: JobResults, rounds: Sequence[Round], revision: int) -> Page:
    """`revision` is that of the stored answers."""
    stages, colours = results.stages, sections.domain_colours(results.stages)
    page = sections.run_page("Labelling job", settings, stages, picks=True)
    del page.settings["stages"]  # the person decides when to stop
    if not stages:
        return page
    last = stages[-1]
    if last.revision < revision:
        page.notices.append("The model has not seen the latest answers yet; d3gu-run continue trains on them.")
    if not (last.validation or last.audit):
        page.notices.append(f"Accuracy is unknown. {_UNKNOWN}")
    page.notices += last.audit_warnings()
    page.headlines += _headlines(last)
    page.sections += [
        _progress(stages, rounds, colours),
        sections.picks_section(rounds, colours),
        sections.confusions_section(
            stages,
            "the validation and audit images",
            "No stage has counted them, which takes validation or audit images.",
        ),
        sections.distances_section(stages),
    ]
    return page


def _headlines(stage: JobStage) -> Iterator[Headline]:
    for name in _MEASURES:
        if measured := getattr(stage, name):
            yield Headline(
                f"{measured.accuracy:.1f}%", f"{name} accuracy, with a 95% interval of {_interval(measured)}"
            )
    yield Headline(f"{stage.labels:,}", f"labelled, of {count(stage.images, 'target image')}")
    if (changed := stage.changed_percent()) is not None:
        yield Headline(f"{changed:.1f}%", "of the predictions changed in the last stage")


def _progress(stages: Sequence[JobStage], rounds: Sequence[Round], colours: Mapping[str, str]) -> Section:
    def accuracy(name: str) -> list[Point]:
        measured = [(stage.labels, getattr(stage, name)) for stage in stages]
        return [Point(labels, each.accuracy, (each.low, each.high)) for labels, each in measured if each]

    lines = [Curve(name, plots.colour(number), accuracy(name)) for number, name in enumerate(_MEASURES)]
    cards = curve_cards("Accuracy against labels", "The bands are 95% intervals.", lines)
    changes = [Point(stage.labels, changed) for stage in stages if (changed := stage.changed_percent()) is not None]
    caption = "Few changes suggest that more labels will add little."
    frame = Frame(y_label="images in %", covers=(0, 1))
    cards += curve_cards("Changed predictions", caption, [Curve("", plots.colour(0), changes)], frame)
    cards += sections.picks_by_domain(sections.pick_counts(rounds), colours)
    cards += _tables(stages, colours)
    return Section("Progress", "Accuracy is measured only on images that the model was never taught.", cards)


def _tables(stages: Sequence[JobStage], colours: Mapping[str, str]) -> Iterator[Card]:
    rows: list[tuple[Cell, Sequence[Standing | None]]] = [
        (Cell(name, colour=colour), [stage.domains.get(name) for stage in stages]) for name, colour in colours.items()
    ]
    rows.append((Cell("all"), stages))
    header = ["stage", *map(str, range(len(stages)))]
    for measure in _MEASURES:
        measured = [(name, [getattr(standing, measure, None) for standing in row]) for name, row in rows]
        if cells := [[name, *map(_accuracy_cell, row)] for name, row in measured if any(row)]:
            caption = "In %, with its 95% interval."
            yield Card(f"{measure.capitalize()} accuracy", caption, table=Table(header, cells), wide=True)
    cells = [[name, *map(_labels_cell, row)] for name, row in rows]
    yield Card("Labels trained on", "By target and stage.", table=Table(header, cells), wide=True)


def _accuracy_cell(measured: Accuracy | None) -> Cell:
    return Cell(f"{measured.accuracy:.1f}", _interval(measured), measured.accuracy) if measured else Cell()


def _labels_cell(standing: Standing | None) -> Cell:
    return Cell(f"{standing.labels:,}", f"of {standing.images:,}") if standing else Cell()


def _interval(measured: Accuracy) -> str:
    return f"{measured.low:.0f}–{measured.high:.0f}, n={measured.images:,}"
