"""A grid of experiments, and one table of them."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from d3gu_ext.data import ranks
from d3gu_ext.data.errors import count
from d3gu_ext.data.progress import Progress
from d3gu_ext.report.comparison import Comparison, Variant
from d3gu_ext.report.results import Results
from d3gu_ext.runs.experiments import run_experiment
from d3gu_ext.runs.files import write_atomically
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.grid import Planned, plan
from d3gu_ext.runs.manifest import FREE_SETTINGS
from d3gu_ext.runs.reporting import leave_report
from d3gu_ext.runs.resuming import check_settings
from d3gu_ext.runs.samplers import code_digest
from d3gu_ext.runs.stored_comparison import ComparisonFolder
from d3gu_ext.samplers import SAMPLERS
from d3gu_ext.training.devices import torch_defaults
from d3gu_ext.training.recipes import with_recipe
from d3gu_ext.training.settings import Settings

_TABLES = {"table.txt": Comparison.as_text, "table.csv": Comparison.as_csv, "table.tex": Comparison.as_latex}
_AFTER_PRETRAINING = {
    *("sampler", "budget", "stages", "beta", "n_init", "subsample", "temperature", "neighbours", "pseudo_prototypes"),
    *("resample_source", "labelled_batch", "stage_steps", "stage_lr", "tau", "top_k", "strong_views"),
    *("source_weight", "consistency_weight", "entropy_weight", "consistency_sets", "entropy_sets"),
    *("stage_epochs", "budget_share", "labelled_epochs", "mme_weight", "shot_weight"),
}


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
    folder, progress = ComparisonFolder(out), Progress(quiet)
    if not folder.is_begun():
        folder.require_empty("a comparison's folder")
    axes = {name: list(values) for name, values in (grid or {}).items()}
    config = Path(config).expanduser() if config else None
    runs = plan(Path(data).expanduser(), folder, axes, sources, seeds, pairs, settings, config, progress.say)
    with folder.lock():
        comparison = _run_all(runs, folder, progress)
        for file, render in _TABLES.items():
            write_atomically(folder.path / file, render(comparison).encode(errors="backslashreplace"))
        leave_report(folder.path, progress)
    return comparison


def _run_all(runs: Sequence[Planned], out: ComparisonFolder, progress: Progress) -> Comparison:
    variants: dict[int, Variant] = {}
    opened: set[Path] = set()  # each once in a call, which makes sure that the images and weights are still the same
    for number, run in enumerate(runs, start=1):
        settings, early = run.settings, _of_pretraining(run)
        pretraining = out.pretraining(_folder_name(early, run.task.name, early.loss))
        if pretraining.path not in opened:
            opened.add(pretraining.path)
            run_experiment(pretraining, run.dataset, early, progress, module=run.module)
        results = _stages(run, out, pretraining, progress.bars_only())
        progress.say(
            f"Run {number} of {len(runs)}, {run.task.name}, seed {settings.seed}, "
            f"{', '.join(map(' '.join, run.name.items()))}: "
            f"{results.stages[-1].accuracy:.1f}% with {count(results.stages[-1].labels, 'label')}"
        )
        variant = variants.setdefault(
            run.point, Variant(run.name, settings.sampler, settings.loss, run.is_as_published)
        )
        variant.runs.setdefault(run.task, []).append(results)
    return Comparison(list(variants.values()))


def _of_pretraining(run: Planned) -> Settings:
    late = _AFTER_PRETRAINING | (set() if run.settings.objective == "mme" else {"objective"})  # MME has its own head
    return with_recipe(Settings(**run.settings.model_dump(exclude_unset=True, exclude=late), stages=0), run.dataset)


def _stages(run: Planned, out: ComparisonFolder, pretraining: RunFolder, progress: Progress) -> Results:
    """A finished run on the pretraining's input is taken as it is, without reading its images again."""
    settings = run.settings
    sampler = settings.sampler if settings.sampler in SAMPLERS else f"{settings.sampler}-{code_digest(run.sampler)}"
    folder = out.run(_folder_name(settings, run.task.name, sampler, settings.loss))
    stored, results = check_settings(folder, settings), folder.results()
    pretrained_on = pretraining.manifest().model_dump(exclude={"settings"})
    same_input = stored and stored.model_dump(exclude={"settings"}) == pretrained_on
    if same_input and len(results.stages) > settings.stages:
        with folder.lock():
            folder.tidy(len(results.stages))
    else:
        results = run_experiment(
            folder, run.dataset, settings, progress, module=run.module, sampler=run.sampler, pretrained=pretraining
        )
    return Results(stages=results.stages[: settings.stages + 1])


def _folder_name(settings: Settings, *words: str) -> str:
    """It follows from the settings and not from the grid, so that a wider grid finds a narrower one's runs."""
    digest = hashlib.sha256(settings.model_dump_json(exclude=FREE_SETTINGS, exclude_defaults=True).encode())
    return re.sub(r"\W+", "-", "-".join([*words, f"seed{settings.seed}", digest.hexdigest()[:8]]))
