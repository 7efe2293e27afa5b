"""Whether a command may take up the run that its folder holds, and what that run keeps from its start."""

from collections.abc import Iterator
from contextlib import contextmanager

from d3gu_ext.data.errors import InputError
from d3gu_ext.data.layout import READER, Known
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.manifest import FREE_SETTINGS, Job, Manifest
from d3gu_ext.training.settings import Settings


def as_begun(folder: RunFolder, given: Settings) -> Settings:
    """A run keeps the defaults that it began with. All that differ between releases follow from these three."""
    if not (manifest := folder.begun()):
        return given
    kept = {"propagation", "target_batch", "labelled_batch"} - given.model_fields_set
    return given.model_copy(update=manifest.settings.model_dump(include=kept))


def allows_cpu_bf16(folder: RunFolder) -> bool:
    return not (manifest := folder.begun()) or manifest.cpu_bf16


def known_to(*folders: RunFolder) -> Known:
    """How the runs that these folders hold, if any, have read their data."""
    manifests = [manifest for folder in folders if (manifest := folder.begun())]
    classes = dict.fromkeys(name for manifest in manifests for name in manifest.classes)
    targets = [name for manifest in manifests for name in manifest.settings.targets or ()]
    return Known(list(classes), targets, min((manifest.reader for manifest in manifests), default=READER))


def check_settings(folder: RunFolder, settings: Settings) -> Manifest | None:
    """Refuses a folder that holds anything but an experiment with these settings. Returns that run's manifest."""
    if not (manifest := folder.begun()):
        folder.require_empty("a run folder")
        return None
    if manifest.job:
        raise InputError(f"{folder.path} holds a labelling job; use d3gu-run continue, or choose another --out")
    _compare_settings(folder, manifest.settings, settings)
    return manifest


def check_job(folder: RunFolder, settings: Settings, job: Job) -> None:
    """Refuses a folder that holds anything but this labelling job."""
    if not (manifest := folder.begun()):
        folder.require_empty("a run folder")
    elif manifest.job != job:
        raise InputError(f"{folder.path} holds another run; use d3gu-run continue, or choose another --out")
    else:
        _compare_settings(folder, manifest.settings, settings)


def _compare_settings(folder: RunFolder, stored: Settings, settings: Settings) -> None:
    old, new = (given.model_dump(exclude=FREE_SETTINGS) for given in (stored, settings))
    if changes := [f"{name} {old[name]}, not {new[name]}" for name in old if old[name] != new[name]]:
        raise InputError(f"{folder.path} holds a run with other settings ({'; '.join(changes)}); choose another --out")


@contextmanager
def claim(folder: RunFolder, manifest: Manifest) -> Iterator[None]:
    """Starts the experiment that `manifest` describes, or takes it up again, and keeps other processes out."""
    with folder.lock():
        stored = check_settings(folder, manifest.settings) or manifest
        if stored.data_hash != manifest.data_hash:
            raise InputError(f"{folder.path} holds a run on other images or labels; choose another --out")
        if stored.backbone_hash != manifest.backbone_hash:
            raise InputError(f"{folder.path} holds a run whose backbone had other weights; choose another --out")
        if stored is manifest or manifest.settings.stages > stored.settings.stages:
            folder.save_manifest(manifest)
        folder.tidy(len(folder.results().stages))
        yield
