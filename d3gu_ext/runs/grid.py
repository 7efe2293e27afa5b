"""From the arguments of a comparison to its runs, all checked before the first one starts."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from d3gu_ext.data.dataset import Dataset
from d3gu_ext.data.domains import find_dataset, find_domains
from d3gu_ext.data.errors import InputError, some
from d3gu_ext.data.spelling import as_found
from d3gu_ext.report.comparison import Task
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.preparation import check_picking, take_code
from d3gu_ext.runs.resuming import known_to
from d3gu_ext.runs.samplers import find_sampler
from d3gu_ext.runs.stored_comparison import ComparisonFolder
from d3gu_ext.samplers import Sampler
from d3gu_ext.training.devices import find_device
from d3gu_ext.training.recipes import plain_name, recognise, with_recipe
from d3gu_ext.training.settings import Settings, parse_settings

_MOST_RUNS = 10_000


class Planned(NamedTuple):
    point: int  # its place among the combinations of the grid's values
    name: dict[str, str]  # those values
    task: Task
    dataset: Dataset
    settings: Settings  # with the recipe's values
    module: nn.Module | None
    sampler: Sampler

    @property
    def is_as_published(self) -> bool:
        return all(getattr(self.settings, name) == value for name, value in _of_method(self.dataset).items())


def plan(
    root: Path,
    out: ComparisonFolder,
    axes: Mapping[str, list[Any]],
    sources: Sequence[str] | None,
    seeds: Sequence[int],
    pairs: bool,
    shared: dict[str, Any],
    config: Path | None,
    say: Callable[[str], None],
) -> list[Planned]:
    """`shared` are the settings that are given for all runs."""
    _check_axes(axes, seeds, shared)
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    module, sampler = take_code(shared)
    samplers = [take_code(point)[1] or sampler for point in points]
    first = parse_settings(shared | points[0] | {"source": ""}, config, say)
    if first.from_run:
        raise InputError("compare pretrains its own models; from_run is for experiment and start")

    runs = []
    for task, dataset, begun in _tasks(root, out, sources, first, pairs):
        domains = {"source": dataset.domains[0], "targets": dataset.domains[1:]}
        begun_batches = {each.manifest().settings.target_batch for each in begun}
        for seed, (place, point) in itertools.product(seeds, enumerate(points)):
            given = parse_settings(shared | point | domains | {"seed": seed}, config)
            settings = _filled(given, dataset, begun_batches)
            name = {axis: str(value) for axis, value in point.items()} or {"sampler": settings.sampler}
            picker = samplers[place] or find_sampler(settings)
            runs.append(Planned(place, name, task, dataset, settings, module, picker))
    if len({run.settings.seed for run in runs}) < len(seeds):
        raise InputError(f"the seeds must all differ, got {some([*map(str, seeds)])}")
    return runs


def _check_axes(axes: Mapping[str, list[Any]], seeds: Sequence[int], settings: Mapping[str, Any]) -> None:
    for name in ("source", "seed", "targets", "lists"):
        if name in axes or (name in settings and name in ("source", "seed")):
            raise InputError(f"{name} is not a setting to compare; sources, pairs and seeds say what is run")
    if any(isinstance(backbone, nn.Module) for backbone in axes.get("backbone", [])):
        raise InputError("a backbone of your own cannot be in the grid; give it as backbone=")
    if both := axes.keys() & settings.keys():
        raise InputError(f"{both.pop()} is given both one value and a list of values")
    for name, values in {**axes, "seeds": list(seeds)}.items():
        if not values or len(set(map(str, values))) < len(values):
            raise InputError(
                f"the values of {name} must be one or more, all different, got {some([*map(str, values)])}"
            )
    if math.prod(map(len, axes.values())) * len(seeds) > _MOST_RUNS:
        raise InputError(f"the grid has more than {_MOST_RUNS:,} runs for each source")


def _tasks(
    root: Path, out: ComparisonFolder, sources: Sequence[str] | None, settings: Settings, pairs: bool
) -> Iterator[tuple[Task, Dataset, list[RunFolder]]]:
    """Each with its data, and with the pretrainings that `out` has begun for it."""
    domains, pretrainings = find_domains(root, out.is_for_runs, settings.lists), out.pretrainings()
    if not (sources or domains):
        raise InputError(f"{root} has no domains")
    for source in dict.fromkeys(as_found(name, domains) for name in sources or domains):
        named = [as_found(name, domains) for name in settings.targets or domains]
        others = [name for name in named if name != source]
        for targets in [[other] for other in dict.fromkeys(others)] if pairs and others else [others]:
            begun = pretrainings[source, *targets]
            dataset = find_dataset(root, source, targets, out.is_for_runs, settings.lists, known=known_to(*begun))
            benchmark = recognise(dataset)
            in_paper = benchmark.name if benchmark and len(dataset.domains) == len(benchmark.epochs) else None
            yield Task(f"{source}→{targets[0]}" if pairs else source, in_paper, plain_name(source)), dataset, begun


def _of_method(dataset: Dataset) -> dict[str, object]:
    """The paper's budget, samplers' settings and training for this data. It has no propagation."""
    published = benchmark.settings if (benchmark := recognise(dataset)) else {}
    names = "budget", "alpha", "beta", "temperature", "neighbours", "objective", "propagation"
    return {name: published.get(name, Settings.model_fields[name].default) for name in names}


def _filled(given: Settings, dataset: Dataset, begun_batches: set[int]) -> Settings:
    """A benchmark gets the published settings of the method under any recipe, so that the figures line up."""
    taken = {*given.model_fields_set, "beta"}  # the recipe's is the paper's, unless propagation was asked for
    open_ones = {name: value for name, value in _of_method(dataset).items() if name not in taken}
    if given.recipe != "paper" and given.target_batch in begun_batches:
        open_ones["target_batch"] = given.target_batch  # as begun, before many targets came to share their batches
    settings = with_recipe(given.model_copy(update=open_ones), dataset)
    find_device(settings.device)
    check_picking(settings, dataset)
    return settings
