"""A labelling job: the stage loop with a person to answer, on data that may change between rounds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from d3gu_ext.data.dataset import Dataset
from d3gu_ext.data.domains import unpacked
from d3gu_ext.data.errors import InputError, count
from d3gu_ext.data.progress import Progress
from d3gu_ext.labelling.answers import Source
from d3gu_ext.labelling.names import ClassNames
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.intake import folders_of, take_in
from d3gu_ext.runs.loop import StageLoop
from d3gu_ext.runs.manifest import ADJUSTABLE, Job, Manifest
from d3gu_ext.runs.origin import find_origin
from d3gu_ext.runs.person import Person
from d3gu_ext.runs.preparation import Prepared, check_picking, prepare, take_code
from d3gu_ext.runs.reporting import leave_report
from d3gu_ext.runs.resuming import allows_cpu_bf16, as_begun, check_job
from d3gu_ext.runs.samplers import find_sampler
from d3gu_ext.samplers import SAMPLERS, Sampler
from d3gu_ext.training.backbones import check_same_backbone
from d3gu_ext.training.devices import find_device, torch_defaults
from d3gu_ext.training.recipes import with_recipe
from d3gu_ext.training.settings import Settings, parse_settings


@torch_defaults()
def start(
    folder: RunFolder,
    job: Job,
    options: dict[str, Any],
    config: Path | None,
    sources: Sequence[Source],
    new_classes: Sequence[str],
    progress: Progress,
) -> None:
    """Writes nothing until all input is checked. Called again with the same arguments, it goes on."""
    module, sampler = take_code(options)
    given, known = as_begun(folder, _anchored(parse_settings(options, config, progress.say))), []
    if given.lists or given.load_from:
        raise InputError("lists and load_from are for experiments; a labelling job reads class folders")
    if origin := find_origin(given, folder):
        given, known = origin.settings(given), origin.manifest.classes
    else:
        job = _unwrapped(job, given.source, folder)
    folders, stored = folders_of(job, given), folder.begun()
    classes = ClassNames(stored.classes if stored else folders.classes(known), new_classes).names
    dataset = folders.dataset(classes)
    # Targets that the user left open stay open, for folders that come later; and no number of stages is set.
    settings = with_recipe(given, dataset).model_copy(update={"targets": given.targets, "stages": 0})
    device, sampler = find_device(settings.device), sampler or find_sampler(settings)
    _check_sizes(settings, dataset, job.audit)
    check_job(folder, settings, job)
    folder.require_free()
    take_in(folder, folders, dataset.classes, sources)  # only to refuse bad answers before the long work
    cpu_bf16 = allows_cpu_bf16(folder)
    prepared = prepare(folder, dataset, settings, device, module, progress, cpu_bf16)
    if stored:
        check_same_backbone(stored.backbone_hash, prepared.backbone_hash)

    manifest = Manifest(
        settings=settings, classes=dataset.classes, backbone_hash=prepared.backbone_hash, job=job, cpu_bf16=cpu_bf16
    )
    manifest.dropped = stored.dropped if stored else []
    with folder.lock():
        if folder.begun() != stored:
            raise InputError(f"another command has written in {folder.path} since this one began; try again")
        ledger, receipt = take_in(folder, folders, dataset.classes, sources)
        folder.save_manifest(manifest)
        folder.save_ledger(ledger)
        if sources:
            progress.say(str(receipt))
        _run(folder, prepared, sampler, settings, job, progress)


@torch_defaults()
def advance(folder: RunFolder, manifest: Manifest, job: Job, options: dict[str, Any], progress: Progress) -> None:
    """Trains a stage if anything is new, and writes the next round. `options` are settings that change from now on."""
    module, sampler = take_code(options)
    settings = _anchored(parse_settings(manifest.settings.model_dump() | options))
    if settings.sampler not in SAMPLERS and "sampler" not in options:
        raise InputError(
            f"{folder.path} picks with the sampler {settings.sampler!r}. Code that a run folder names is never run "
            "unasked; if you trust it, name it again with --sampler"
        )
    device, sampler = find_device(settings.device), sampler or find_sampler(settings)
    dataset = folders_of(job, settings).dataset(manifest.classes)
    _check_sizes(settings, dataset, job.audit if manifest.job and job.audit > manifest.job.audit else 0)
    prepared = prepare(folder, dataset, settings, device, module, progress, manifest.cpu_bf16)
    check_same_backbone(manifest.backbone_hash, prepared.backbone_hash)
    if any(getattr(settings, name) != getattr(manifest.settings, name) for name in ADJUSTABLE):
        folder.discard_unfinished(len(folder.job_results().stages))  # it may be on its way to diverging
    folder.save_manifest(manifest.model_copy(update={"settings": settings, "classes": dataset.classes, "job": job}))
    _run(folder, prepared, sampler, settings, job, progress)


def _unwrapped(job: Job, source: str, folder: RunFolder) -> Job:
    root = unpacked(Path(job.data), folder.is_for_runs, source)
    validation = Path(job.data, job.validation) if job.validation else None
    if validation and validation.is_relative_to(root):
        validation = validation.relative_to(root)
    return Job(data=str(root), validation=validation.as_posix() if validation else None, audit=job.audit)


def _anchored(settings: Settings) -> Settings:
    """Later commands may run in another folder, and must find the backbone's weights from there."""
    weights = Path(settings.backbone)
    return settings.model_copy(update={"backbone": str(weights.absolute())}) if weights.is_file() else settings


def _check_sizes(settings: Settings, dataset: Dataset, audit: int) -> None:
    check_picking(settings, dataset)
    if audit > (pool := len(dataset.pool_rows())) // 2:
        raise InputError(f"an audit of {audit:,} would keep over half of {count(pool, 'target image')} out of training")


def _run(
    folder: RunFolder, prepared: Prepared, sampler: Sampler, settings: Settings, job: Job, progress: Progress
) -> None:
    person = Person(folder, prepared.dataset, prepared.hashes, settings, job.audit)
    stages = len(person.results.stages)
    folder.tidy(stages)
    for note in person.roles.notes():
        progress.say(note)
    if stages and not person.has_answered(stages):
        progress.say("No answer and no image is new, so there is nothing to train.")
    StageLoop(folder, prepared, person, sampler, settings, progress).run()
    leave_report(folder.path, progress)
