"""The sections that the reports of an experiment and of a labelling job share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from d3gu_ext.data.errors import count
from d3gu_ext.report import plots
from d3gu_ext.report.analyses import Confusion, DomainDistances, PoolMap
from d3gu_ext.report.page import Bar, Card, Cell, Page, Pick, Section, Table, as_typed, curve_cards, legend
from d3gu_ext.report.plots import Curve, Frame, Point
from d3gu_ext.report.results import JobStage, StageResult
from d3gu_ext.report.thumbnails import Item, some_of
from d3gu_ext.training.settings import Settings

_MOST_ROUNDS = 8
_MOST_CLASSES = 10
_NOT_KEPT = "The version that made this run did not keep them."
DISTANCES = (
    "The mean distance between the features of two domains, over the mean distance within the source. "
    "A target whose features are spread just as the source's are is at 1 from it."
)
NO_DISTANCES = "None were measured: either an earlier version did the training, or it had no source images."

Stages = Sequence[StageResult | JobStage]


class Round(NamedTuple):
    number: int
    picks: Sequence[Pick]
    map: PoolMap | None


def run_page(kind: str, settings: Settings, stages: Stages, picks: bool) -> Page:
    """A page with no results on it yet. `picks` says whether the run goes beyond its pretraining."""
    targets = list(stages[-1].domains) if stages else settings.targets or ["all other domains"]
    title = f"{settings.source} → {', '.join(targets) if len(targets) <= 5 else count(len(targets), 'target')}"
    facts = [
        f"{count(settings.budget, 'pick')} a round by {settings.sampler}" if picks else "pretraining only",
        f"recipe {settings.recipe} with {settings.backbone}",
        *(["label propagation"] if settings.propagation else []),
        *(["no source images"] if settings.from_run else []),
        f"domain loss {settings.loss}" if settings.objective == "d3gu" else f"objective {settings.objective}",
        f"seed {settings.seed}",
    ]
    notices = [] if stages else ["This run has not finished its first stage, so there is nothing to show yet."]
    values = {name: as_typed(value) for name, value in settings if value is not None}
    return Page(kind, title, " · ".join(facts), values, notices)


def domain_colours(stages: Stages) -> dict[str, str]:
    """A target has one colour all over the page, also if it joined late."""
    names = dict.fromkeys(name for stage in stages for name in stage.domains)
    return {name: plots.colour(number) for number, name in enumerate(names)}


def picks_by_domain(picked: Mapping[int, Mapping[str, int]], colours: Mapping[str, str]) -> list[Card]:
    """From the number of picks by round and domain."""
    if not picked:
        return []
    parts = [
        Curve(name, colour, [Point(number, counts.get(name, 0)) for number, counts in picked.items()])
        for name, colour in colours.items()
    ]
    plot = plots.stacked_bars(parts, "round", "images")
    return [Card("Picks per target", "Where the sampler spent each round's budget.", plot, legend(parts))]


def pick_counts(rounds: Iterable[Round]) -> dict[int, Counter[str]]:
    return {each.number: Counter(pick.domain for pick in each.picks) for each in rounds}


def shown_rounds(rounds: Sequence[Item]) -> list[Item]:
    return [*rounds[:1], *rounds[1:][1 - _MOST_ROUNDS :]]


def picks_section(rounds: Sequence[Round], colours: Mapping[str, str]) -> Section:
    if not rounds:
        return Section("Picks", "The folder holds no round of picks.")
    shown = shown_rounds(rounds)
    text = "Under each pick is its label, and in red the model's guess where that was wrong."
    if any(each.map for each in shown):
        text += " The maps show the pool in its first two principal components, with the picks marked in black."
    if not all(each.map for each in shown):
        text += " A round that was picked by an earlier version has no map of the pool."
    if not all(pick.thumbnail for each in shown for pick in some_of(each.picks)):
        text += " Where a path stands for a picture, the run kept no thumbnail; give d3gu-run report the --data folder."
    if len(shown) < len(rounds):
        text += f" Of {len(rounds)} rounds, the first and the last {len(shown) - 1} are shown."
    parts = [
        Section(
            f"Round {each.number}",
            _verdict(each.picks),
            list(_round_cards(each, colours)),
            folded=each.number not in (shown[0].number, shown[-1].number),
        )
        for each in shown
    ]
    return Section("Picks", text, _answer_cards(rounds), parts)


def _answer_cards(rounds: Sequence[Round]) -> list[Card]:
    """From the rounds, as `results.json` lags behind a job's answers and has no error rate in the oldest runs."""
    judged = {each.number: [pick for pick in each.picks if pick.wrong is not None] for each in rounds}
    errors = [
        Point(number, 100 * fmean(bool(pick.wrong) for pick in picks)) for number, picks in judged.items() if picks
    ]
    if not errors:
        return []
    caption = (
        f"How many the model had wrong when they were picked: {fmean(point.y for point in errors):.1f}% on average."
    )
    frame = Frame("round", "picks in %", covers=(0, 100))
    classes = Counter(pick.label for picks in judged.values() for pick in picks)
    top = classes.most_common(_MOST_CLASSES)
    bars = [Bar(str(label), f"{images:,}", images / top[0][1]) for label, images in top]
    return [
        *curve_cards("Error rate of the picks", caption, [Curve("", plots.colour(3), errors)], frame),
        Card("Most picked classes", f"The picks fall into {len(classes):,} of the classes.", bars=bars),
    ]


def _verdict(picks: Sequence[Pick]) -> str:
    judged, waiting = [pick.wrong for pick in picks if pick.wrong is not None], sum(not pick.label for pick in picks)
    words = [count(len(picks), "pick")]
    words += [f"{waiting:,} without an answer"] if waiting else []
    words += [f"{sum(judged):,} guessed wrong"] if judged else []
    return ", ".join(words)


def _round_cards(shown: Round, colours: Mapping[str, str]) -> Iterator[Card]:
    if pool := shown.map:
        names = [(name, colours.get(name, plots.GREY)) for name in pool.domains]
        by_domain, by_entropy = plots.pool_maps(pool, [colour for _, colour in names])
        yield Card("The pool by target", _part(len(pool.sample.x), pool.images, "image"), by_domain, names)
        caption = f"The plane holds {pool.explained:.0f}% of the variance."
        yield Card("The pool by entropy", caption, by_entropy, scale=plots.ENTROPY_COLOURS)
    picks = some_of(shown.picks)
    yield Card("The picks", _part(len(picks), len(shown.picks), "image"), picks=picks, wide=True)


def _part(shown: int, whole: int, noun: str) -> str:
    return f"{shown:,} of {count(whole, noun)}." if shown < whole else f"{count(whole, noun)}."


def distances_section(stages: Stages) -> Section:
    measured = {number: stage.domain_distances for number, stage in enumerate(stages) if stage.domain_distances}
    if not measured:
        return Section("Domain distances", NO_DISTANCES)
    points = [Point(stages[number].labels, distances.mean) for number, distances in measured.items()]
    line = Curve("", plots.colour(0), points)
    frame = Frame(y_label="distance", covers=(0.9, 1.1))
    cards = curve_cards("Mean over all pairs", "", [line], frame) if len(points) > 1 else []
    cards += [_distance_matrix(number, measured[number]) for number in sorted({min(measured), max(measured)})]
    return Section("Domain distances", DISTANCES, cards)


def _distance_matrix(stage: int, distances: DomainDistances) -> Card:
    columns = [*[*distances.pairs.values()][-1]]
    rows = [
        [Cell(name), *(Cell(f"{to[other]:.2f}", value=to[other]) if other in to else Cell() for other in columns)]
        for name, to in distances.pairs.items()
    ]
    table = Table(["", *columns], rows)
    return Card(f"After stage {stage}", f"The mean is {distances.mean:.3f}.", table=table, wide=len(columns) > 4)


def confusions_section(stages: Stages, images: str, otherwise: str = _NOT_KEPT) -> Section:
    """`images` says which were scored."""
    counted = {number: stage.confusions for number, stage in enumerate(stages) if stage.confusions is not None}
    if not counted:
        return Section("Most confused classes", otherwise)
    shown = sorted({min(counted), max(counted)})
    most = max((each.images for number in shown for each in counted[number]), default=1)
    cards = [
        Card(
            f"After stage {number}",
            f"With {count(stages[number].labels, 'target label')}{'' if counted[number] else ', no image was wrong'}.",
            bars=[_bar(each, most) for each in counted[number]],
        )
        for number in shown
    ]
    return Section("Most confused classes", f"The true class → the predicted one, on {images}.", cards)


def _bar(confusion: Confusion, most: int) -> Bar:
    name = f"{confusion.label} → {confusion.predicted}"
    return Bar(name, f"{confusion.images:,} of {confusion.of:,}", confusion.images / most)
