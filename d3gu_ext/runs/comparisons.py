"""A grid of experiments, and one table of them."""

import hashlib
import itertools
import math
import re
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from d3gu_ext.data import ranks
from d3gu_ext.data.dataset import Dataset
from d3gu_ext.data.domains import find_dataset, find_domains
from d3gu_ext.data.errors import InputError, count, some
from d3gu_ext.data.progress import Progress
from d3gu_ext.data.spelling import as_found
from d3gu_ext.data.tree import visible
from d3gu_ext.report.comparison import Comparison, Task, Variant
from d3gu_ext.report.results import Results
from d3gu_ext.runs.experiments import check_picking, run_experiment
from d3gu_ext.runs.files import write_atomically
from d3gu_ext.runs.folder import FREE_SETTINGS, RunFolder, holds_only_runs, is_run_folder
from d3gu_ext.runs.preparation import take_code
from d3gu_ext.runs.reporting import leave_report
from d3gu_ext.runs.resuming import check_settings, known_to
from d3gu_ext.runs.samplers import code_digest, find_sampler
from d3gu_ext.samplers import SAMPLERS, Sampler
from d3gu_ext.training.devices import find_device, torch_defaults
from d3gu_ext.training.recipes import plain_name, recognise, with_recipe
from d3gu_ext.training.settings import Settings, parse_settings

_MOST_RUNS = 10_000
_PRETRAINING = "pretraining"
_TABLES = {"table.txt": Comparison.as_text, "table.csv": Comparison.as_csv, "table.tex": Comparison.as_latex}
_AFTER_PRETRAINING = {
    *("sampler", "budget", "stages", "beta", "n_init", "subsample", "temperature", "neighbours", "pseudo_prototypes"),
    *("resample_source", "labelled_batch", "stage_steps", "stage_lr", "tau", "top_k", "strong_views"),
    *("source_weight", "consistency_weight", "entropy_weight", "consistency_sets", "entropy_sets"),
    *("stage_epochs", "budget_share", "labelled_epochs", "mme_weight", "shot_weight"),
}

_Begun = dict[tuple[str, ...], list[RunFolder]]  # by their domains


class _Job(NamedTuple):
    variant: int
    task: Task
    dataset: Dataset
    settings: Settings  # with the recipe's values
    module: nn.Module | None
    sampler: Sampler


@ranks.joined()
@torch_defaults()
def compare(
    data: str | Path,
    *,
    out: str | Path,
    grid: Mapping[str, Sequence[Any]] | None = None,
    sources: Sequence[str] | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    pairs: bool = False,
    config: str | Path | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Comparison:
    """Runs an experiment for each source, seed and combination of the values in `grid`, and writes their tables.

    Every domain is a source in turn unless `sources` are given. Its targets are all the others together, or with
    `pairs` each one alone. `settings` and `config` are as for `experiment`. Runs share a pretraining where they can,
    and what `out` already holds is not run again.

    >>> print(compare("office31", out="table", grid={"sampler": ["random", "gu-kmeans"]}).as_text())
    """
    out, progress = Path(out).expanduser(), Progress(quiet)
    axes = {name: list(values) for name, values in (grid or {}).items()}
    _check_axes(axes, seeds, settings)
    _check_folder(out)
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]

    def parse(*overrides: Mapping[str, Any], say: Callable[[str], None] = lambda note: None) -> Settings:
        given = ChainMap(*map(dict, overrides), settings)
        return parse_settings(given, Path(config).expanduser() if config else None, say)

    module, sampler = take_code(settings)
    samplers = [take_code(point)[1] or sampler for point in points]
    first = parse({"source": ""}, points[0], say=progress.say)
    if first.from_run:
        raise InputError("compare pretrains its own models; from_run is for experiment and start")
    begun = _pretrainings(out)
    tasks = dict(_tasks(Path(data).expanduser(), begun, sources, first, pairs))
    jobs = []
    for (task, dataset), seed, (variant, point) in itertools.product(tasks.items(), seeds, enumerate(points)):
        filled = _checked(parse(_domains(dataset), {"seed": seed}, point), dataset, begun)
        jobs.append(_Job(variant, task, dataset, filled, module, samplers[variant] or find_sampler(filled)))
    if len({job.settings.seed for job in jobs}) < len(seeds):
        raise InputError(f"the seeds must all differ, got {some([*map(str, seeds)])}")

    variants: dict[int, Variant] = {}
    opened: set[Path] = set()
    for number, job in enumerate(jobs, start=1):
        name = {setting: str(points[job.variant][setting]) for setting in axes} or {"sampler": job.settings.sampler}
        named = ", ".join(map(" ".join, name.items()))
        results = _run(job, out, opened, progress)
        progress.say(
            f"Run {number} of {len(jobs)}, {job.task.name}, seed {job.settings.seed}, {named}: "
            f"{results.stages[-1].accuracy:.1f}% with {count(results.stages[-1].labels, 'label')}"
        )
        as_published = all(getattr(job.settings, key) == value for key, value in _of_method(job.dataset).items())
        variant = variants.setdefault(job.variant, Variant(name, job.settings.sampler, job.settings.loss, as_published))
        variant.runs.setdefault(job.task, []).append(results)

    comparison = Comparison(list(variants.values()))
    for file, render in _TABLES.items():
        write_atomically(out / file, render(comparison).encode(errors="backslashreplace"))
    leave_report(out, progress)
    return comparison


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


def _check_folder(out: Path) -> None:
    if out.is_file():
        raise InputError(f"{out} is a file; --out takes a folder")
    names = [entry.name for entry in visible(out)] if out.exists() else []
    if names and not (out / _PRETRAINING).is_dir():
        raise InputError(f"{out} is not a comparison's folder, and holds {some(names, 3)}; choose another --out")


def _pretrainings(out: Path) -> _Begun:
    begun: _Begun = defaultdict(list)
    for folder in map(RunFolder, filter(is_run_folder, sorted((out / _PRETRAINING).glob("*")))):
        stored = folder.manifest().settings
        begun[stored.source, *(stored.targets or [])].append(folder)
    return begun


def _tasks(
    root: Path, begun: _Begun, sources: Sequence[str] | None, settings: Settings, pairs: bool
) -> Iterator[tuple[Task, Dataset]]:
    domains = find_domains(root, holds_only_runs, settings.lists)
    if not (sources or domains):
        raise InputError(f"{root} has no domains")
    for source in dict.fromkeys(as_found(name, domains) for name in sources or domains):
        others = [name for typed in settings.targets or domains if (name := as_found(typed, domains)) != source]
        for chosen in [[other] for other in others] if pairs and others else [others]:
            known = known_to(*begun[source, *chosen])
            dataset = find_dataset(root, source, chosen, holds_only_runs, settings.lists, known=known)
            benchmark = recognise(dataset)
            in_paper = benchmark.name if benchmark and len(dataset.domains) == len(benchmark.epochs) else None
            yield Task(f"{source}→{chosen[0]}" if pairs else source, in_paper, plain_name(source)), dataset


def _domains(dataset: Dataset) -> dict[str, Any]:
    return {"source": dataset.domains[0], "targets": dataset.domains[1:]}


def _of_method(dataset: Dataset) -> dict[str, object]:
    """The paper's budget, samplers' settings and training for this data. It has no propagation."""
    published = benchmark.settings if (benchmark := recognise(dataset)) else {}
    names = "budget", "alpha", "beta", "temperature", "neighbours", "objective", "propagation"
    return {name: published.get(name, Settings.model_fields[name].default) for name in names}


def _checked(given: Settings, dataset: Dataset, begun: _Begun) -> Settings:
    """A benchmark gets the published settings of the method under any recipe, so that the figures line up."""
    taken = {*given.model_fields_set, "beta"}  # the recipe's is the paper's, unless propagation was asked for
    open_ones = {name: value for name, value in _of_method(dataset).items() if name not in taken}
    if given.recipe != "paper" and any(
        folder.manifest().settings.target_batch == given.target_batch for folder in begun[*dataset.domains]
    ):
        open_ones["target_batch"] = given.target_batch  # as begun, before many targets came to share their batches
    settings = with_recipe(given.model_copy(update=open_ones), dataset)
    find_device(settings.device)
    check_picking(settings, dataset)
    return settings


def _run(job: _Job, out: Path, opened: set[Path], progress: Progress) -> Results:
    """The pretraining is opened once in each call, which makes sure that the images and weights are still the same."""
    late = _AFTER_PRETRAINING | (set() if job.settings.objective == "mme" else {"objective"})  # MME has its own head
    early = Settings(**job.settings.model_dump(exclude_unset=True, exclude=late), stages=0)
    early, settings = with_recipe(early, job.dataset), job.settings
    pretraining = RunFolder(out / _PRETRAINING / _folder_name(early, job.task.name, early.loss))
    if pretraining.path not in opened:
        opened.add(pretraining.path)
        run_experiment(pretraining, job.dataset, early, progress, module=job.module)

    sampler = settings.sampler if settings.sampler in SAMPLERS else f"{settings.sampler}-{code_digest(job.sampler)}"
    folder = RunFolder(out / "runs" / _folder_name(settings, job.task.name, sampler, settings.loss))
    stored, pretrained = check_settings(folder, settings), check_settings(pretraining, early)
    same_input = (
        stored and pretrained and stored.model_dump(exclude={"settings"}) == pretrained.model_dump(exclude={"settings"})
    )
    results = folder.results()
    if not (same_input and len(results.stages) > settings.stages):
        results = run_experiment(
            folder,
            job.dataset,
            settings,
            progress.bars_only(),
            module=job.module,
            sampler=job.sampler,
            pretrained=pretraining,
        )
    return Results(stages=results.stages[: settings.stages + 1])


def _folder_name(settings: Settings, *words: str) -> str:
    """It follows from the settings and not from the grid, so that a wider grid finds a narrower one's runs."""
    digest = hashlib.sha256(settings.model_dump_json(exclude=FREE_SETTINGS, exclude_defaults=True).encode())
    return re.sub(r"\W+", "-", "-".join([*words, f"seed{settings.seed}", digest.hexdigest()[:8]]))
