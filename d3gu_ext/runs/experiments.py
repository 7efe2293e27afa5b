"""An experiment: the stage loop on data whose target labels are known, and hidden until they are picked."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from d3gu_ext.data import ranks
from d3gu_ext.data.dataset import Dataset
from d3gu_ext.data.domains import find_dataset
from d3gu_ext.data.errors import count
from d3gu_ext.data.inspection import without_unended_jpegs
from d3gu_ext.data.progress import Progress
from d3gu_ext.report.results import Results
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.loop import StageLoop
from d3gu_ext.runs.manifest import Manifest
from d3gu_ext.runs.oracle import Oracle
from d3gu_ext.runs.origin import find_origin
from d3gu_ext.runs.preparation import check_picking, prepare, take_code
from d3gu_ext.runs.reporting import leave_report
from d3gu_ext.runs.resuming import allows_cpu_bf16, as_begun, check_settings, claim, known_to
from d3gu_ext.runs.samplers import find_sampler
from d3gu_ext.samplers import Sampler
from d3gu_ext.training.devices import find_device, torch_defaults
from d3gu_ext.training.recipes import recognise, with_recipe
from d3gu_ext.training.settings import Settings, parse_settings


@ranks.joined()
@torch_defaults()
def experiment(
    data: str | Path, *, out: str | Path, config: str | Path | None = None, quiet: bool = False, **settings: Any
) -> Results:
    """Pretrains on the source, then picks, labels and trains in stages, and returns what `out/results.json` holds.

    `data` is a folder of domains (docs/data.md). `settings` are those of docs/experiments.md and override the YAML
    file `config`; only `source` is required. `backbone` may also be an `nn.Module` from images [B, 3, S, S] to
    features [B, D], which is copied, and `sampler` a function (docs/sampler.md). Calling again with the same
    arguments goes on from the last checkpoint.

    Raises `InputError`, a `ValueError`, before anything is trained or written, if the input cannot be used.

    >>> results = experiment("office31", source="dslr", out="run", budget=20)
    >>> [stage.labels for stage in results.stages]
    [0, 20, 40, 60, 80]
    """
    module, sampler = take_code(settings)
    folder, progress = RunFolder(out), Progress(quiet)
    given, classes = parse_settings(settings, Path(config).expanduser() if config else None, progress.say), []
    if origin := find_origin(given, folder):
        given, classes = origin.settings(given), origin.manifest.classes
    root = Path(data).expanduser()
    dataset = find_dataset(
        root, given.source, given.targets, folder.is_for_runs, given.lists, classes, known_to(folder)
    )
    results = run_experiment(folder, dataset, given, progress, module=module, sampler=sampler)
    leave_report(folder.path, progress)
    return results


def run_experiment(
    folder: RunFolder,
    dataset: Dataset,
    given: Settings,
    progress: Progress,
    *,
    module: nn.Module | None = None,
    sampler: Sampler | None = None,
    pretrained: RunFolder | None = None,
) -> Results:
    """`module` and `sampler` stand in for those named in the settings. `pretrained` lends its stage 0."""
    settings, device = with_recipe(as_begun(folder, given), dataset), find_device(given.device)
    sampler = sampler or find_sampler(settings)
    check_picking(settings, dataset)
    check_settings(folder, settings)
    folder.require_free()
    cpu_bf16, known = allows_cpu_bf16(pretrained or folder), known_to(pretrained or folder)
    if settings.skip_broken and not known.takes_unended_jpegs:
        dataset = without_unended_jpegs(dataset, progress)
    prepared = prepare(folder, dataset, settings, device, module, progress, cpu_bf16)
    dataset = prepared.dataset
    check_picking(settings, dataset)

    manifest = Manifest(
        settings=settings,
        classes=dataset.classes,
        data_hash=_data_hash(dataset, prepared.hashes),
        backbone_hash=prepared.backbone_hash,
        cpu_bf16=cpu_bf16,
        reader=known.reader,
    )
    with claim(folder, manifest):
        progress.say(_plan(settings, dataset, device))
        if pretrained and not folder.results().stages:
            folder.finish_stage(pretrained.weights(0), Results(stages=pretrained.results().stages[:1]))
        oracle = Oracle(folder, dataset, settings.stages)
        if oracle.results.stages:
            progress.say(f"{folder.path} has finished stage {len(oracle.results.stages) - 1} already.")
        StageLoop(folder, prepared, oracle, sampler, settings, progress).run()
        return oracle.results


def _data_hash(dataset: Dataset, hashes: Sequence[bytes]) -> str:
    """The same for the same images, names and labels, wherever the data folder lies."""
    return hashlib.sha256(json.dumps([dataset.classes, dataset.samples]).encode() + b"".join(hashes)).hexdigest()


def _plan(settings: Settings, dataset: Dataset, device: torch.device) -> str:
    benchmark = recognise(dataset) if settings.recipe == "paper" else None
    recipe = f"{settings.recipe} for {benchmark.name}" if benchmark else settings.recipe
    steps = count(settings.stage_steps, "step")
    if settings.labelled_epochs:
        steps = f"{count(settings.labelled_epochs, 'epoch')} of the labels"
    plan = [] if settings.comes_pretrained else [count(settings.pretrain_steps, "step")]
    if settings.stages:
        plan.append(f"{count(settings.stages, 'stage')} of {count(settings.budget, 'pick')} and {steps}")
    recipe += " with propagation" if settings.propagation else ""
    return f"Recipe {recipe}, {settings.backbone} on {device}: {', then '.join(plan) or 'no training'}"
