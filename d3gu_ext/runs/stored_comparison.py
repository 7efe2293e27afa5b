"""The folder of a comparison, and its grid as worked out from the runs in it, whichever commands made them."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from d3gu_ext.data.tree import subfolders
from d3gu_ext.report.comparison import Comparison, Task, Variant
from d3gu_ext.report.page import as_number, as_typed
from d3gu_ext.report.results import Results, is_finished
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.manifest import FREE_SETTINGS
from d3gu_ext.runs.out_folder import OutFolder, is_run_folder
from d3gu_ext.training.settings import Settings


class ComparisonFolder(OutFolder):
    def is_begun(self) -> bool:
        return self.inside("pretraining").is_dir()

    def pretraining(self, name: str) -> RunFolder:
        return RunFolder(self.inside(f"pretraining/{name}"))

    def run(self, name: str) -> RunFolder:
        return RunFolder(self.inside(f"runs/{name}"))

    def pretrainings(self) -> defaultdict[tuple[str, ...], list[RunFolder]]:
        """By their source and targets."""
        by_domains = defaultdict(list)
        for folder in self._below("pretraining"):
            by_domains[_domains(folder.manifest().settings)].append(folder)
        return by_domains

    def runs(self) -> list[RunFolder]:
        return self._below("runs")

    def _below(self, part: str) -> list[RunFolder]:
        names = [entry.name for entry in subfolders(self.inside(part))] if self.inside(part).is_dir() else []
        return [RunFolder(path) for name in names if is_run_folder(path := self.inside(f"{part}/{name}"))]


class StoredComparison(NamedTuple):
    comparison: Comparison
    shared: dict[str, str]  # the settings in which all runs agree
    unfinished: int


class _Run(NamedTuple):
    settings: Settings
    values: Mapping[str, str]  # of the settings that a grid can vary
    results: Results

    @property
    def domains(self) -> tuple[str, ...]:
        return _domains(self.settings)


def read_comparison(path: Path) -> StoredComparison:
    started = [*map(_read, ComparisonFolder(path).runs())]
    runs = [run for run in started if is_finished(run.settings, run.results)]
    if not runs:
        return StoredComparison(Comparison([]), {}, len(started))
    axes, tasks = _axes(runs), _tasks(runs)
    by_name: dict[tuple[str, ...], list[_Run]] = defaultdict(list)
    for run in runs:
        by_name[tuple(run.values[axis] for axis in axes)].append(run)

    variants = []
    for name, own in sorted(by_name.items(), key=lambda item: [*map(_in_order, item[0])]):
        results = {(run.domains, run.settings.seed): run.results for run in own}
        seeds = sorted({seed for _, seed in results})
        grid = {task: [results.get((domains, seed), Results()) for seed in seeds] for domains, task in tasks.items()}
        sampler, loss = own[0].settings.sampler, own[0].settings.loss
        variants.append(Variant(dict(zip(axes, name, strict=True)), sampler, loss, False, grid))
    shared = {name: value for name, value in runs[0].values.items() if all(run.values[name] == value for run in runs)}
    shared = {name: value for name, value in shared.items() if getattr(runs[0].settings, name) is not None}
    shared["seeds"] = as_typed(sorted({run.settings.seed for run in runs}))
    return StoredComparison(Comparison(variants), shared, len(started) - len(runs))


def _domains(settings: Settings) -> tuple[str, ...]:
    return settings.source, *(settings.targets or [])


def _read(folder: RunFolder) -> _Run:
    settings = folder.manifest().settings
    values = {
        name: as_typed(value) for name, value in settings if name not in {"source", "targets", "seed"} | FREE_SETTINGS
    }
    # A user's sampler is run again when its code changes, and only the folder's name tells the versions apart.
    if ":" in settings.sampler and (version := re.search(r"-([0-9a-f]{6})-[a-z-]+-seed\d+-\w+$", folder.path.name)):
        values["sampler"] += f" ({version[1]})"
    return _Run(settings, values, folder.results())


def _axes(runs: Sequence[_Run]) -> list[str]:
    """The settings that vary. One that follows the data and the others counts only if it varies alone."""
    varying = [name for name in runs[0].values if len({run.values[name] for run in runs}) > 1]
    derived = {"pretrain_steps", "stage_steps", "load_from", "target_batch", "labelled_batch"}
    if any(run.settings.budget_share for run in runs):
        derived.add("budget")
    axes = [name for name in varying if name not in derived]
    for name in [name for name in varying if name in derived]:
        points = {(run.domains, *(run.values[axis] for axis in axes), run.values[name]) for run in runs}
        if len({point[:-1] for point in points}) < len(points):
            axes.append(name)
    return axes or ["sampler"]


def _tasks(runs: Sequence[_Run]) -> dict[tuple[str, ...], Task]:
    """Named by their source alone, unless that would be ambiguous."""
    all_domains = sorted({run.domains for run in runs})
    plain = len({source for source, *_ in all_domains}) == len(all_domains)
    return {
        (source, *targets): Task(source if plain else f"{source}→{'+'.join(targets)}", None, source)
        for source, *targets in all_domains
    }


def _in_order(value: str) -> tuple[float, str]:
    """Numbers by size, and words after them."""
    number = as_number(value)
    return (math.inf, value) if number is None else (number, "")
