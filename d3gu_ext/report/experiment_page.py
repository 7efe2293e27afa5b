"""The report of an experiment."""

from collections.abc import Iterator, Mapping, Sequence

from d3gu_ext.data.errors import count
from d3gu_ext.report import plots, sections
from d3gu_ext.report.diagnostics import diagnostics_sections
from d3gu_ext.report.page import Card, Cell, Headline, Page, Section, Table, curve_cards
from d3gu_ext.report.plots import Curve, Point
from d3gu_ext.report.results import Results, StageResult, is_finished
from d3gu_ext.report.sections import Round
from d3gu_ext.training.settings import Settings


def experiment_page(settings: Settings, results: Results, rounds: Sequence[Round]) -> Page:
    stages, colours = results.stages, sections.domain_colours(results.stages)
    page = sections.run_page("Experiment", settings, stages, picks=settings.stages > 0)
    if not stages:
        return page
    if not is_finished(settings, results):
        page.notices.append(
            f"This run has got to stage {len(stages) - 1} of {settings.stages}. Its command takes it further."
        )
    page.headlines += _headlines(stages)
    page.sections += [
        _accuracy(stages, colours),
        sections.picks_section(rounds, colours),
        *diagnostics_sections(stages),
        sections.confusions_section(stages, "the test images of all targets"),
        sections.distances_section(stages),
    ]
    return page


def _headlines(stages: Sequence[StageResult]) -> Iterator[Headline]:
    first, last = stages[0], stages[-1]
    yield Headline(f"{last.accuracy:.1f}%", f"mean accuracy with {count(last.labels, 'target label')}")
    if len(stages) > 1:
        yield Headline(f"{last.accuracy - first.accuracy:+.1f}", f"points, from {first.accuracy:.1f}% with no label")
        if last.accuracy_unpicked is not None:
            yield Headline(f"{last.accuracy_unpicked:.1f}%", "on the images that were not picked")
    if len(last.domains) > 1:
        weakest = min(last.domains, key=lambda name: last.domains[name].accuracy)
        yield Headline(f"{last.domains[weakest].accuracy:.1f}%", f"on the weakest target, {weakest}")


def _accuracy(stages: Sequence[StageResult], colours: Mapping[str, str]) -> Section:
    def spread(stage: StageResult) -> tuple[float, float]:
        accuracies = [domain.accuracy for domain in stage.domains.values()]
        return min(accuracies), max(accuracies)

    mean = [Point(stage.labels, stage.accuracy, spread(stage)) for stage in stages]
    unpicked = [Point(stage.labels, stage.accuracy_unpicked) for stage in stages if stage.accuracy_unpicked is not None]
    lines = [Curve("all images", plots.colour(0), mean), Curve("without the picks", plots.GREY, unpicked)]
    if len(colours) > 1:
        cards = curve_cards("Mean over the targets", "The band spans the weakest and the best.", lines)
        lines = [
            Curve(name, colour, [Point(stage.labels, stage.domains[name].accuracy) for stage in stages])
            for name, colour in colours.items()
        ]
        cards += curve_cards("Each target", "With the picked images, as in the paper.", lines)
        picked = {
            number: {name: domain.picked for name, domain in stage.domains.items()}
            for number, stage in enumerate(stages)
            if number
        }
        cards += sections.picks_by_domain(picked, colours)
    else:
        cards = curve_cards("Accuracy against labels", "", lines)
    caption = "Accuracy in %, and the images picked for the stage."
    cards.append(Card("By target and stage", caption, table=_table(stages, colours), wide=len(colours) > 1))
    return Section("Accuracy", "One run has no spread over seeds; d3gu-run compare measures that.", cards)


def _table(stages: Sequence[StageResult], colours: Mapping[str, str]) -> Table:
    def cell(accuracy: float | None, picked: int = 0) -> Cell:
        return Cell() if accuracy is None else Cell(f"{accuracy:.1f}", f"+{picked:,}" if picked else "", accuracy)

    rows = [
        [Cell(name, colour=colour), *(cell(each.domains[name].accuracy, each.domains[name].picked) for each in stages)]
        for name, colour in colours.items()
    ]
    if len(colours) > 1:
        rows.append([Cell("mean"), *(cell(stage.accuracy, len(stage.picks)) for stage in stages)])
    rows.append([Cell("without the picks"), *(cell(stage.accuracy_unpicked) for stage in stages)])
    return Table(["labels", *(f"{stage.labels:,}" for stage in stages)], rows)
