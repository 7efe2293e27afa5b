"""Whether a command may take up the run that its folder holds, and what that run keeps from its start."""

from collections.abc import Iterator
from contextlib import contextmanager

from d3gu_ext.data.errors import InputError, some
from d3gu_ext.data.layout import Known
from d3gu_ext.data.tree import visible
from d3gu_ext.runs.folder import FREE_SETTINGS, Manifest, RunFolder, is_run_folder
from d3gu_ext.training.settings import Settings


def as_begun(folder: RunFolder, given: Settings) -> Settings:
    """A run keeps what its recipe chose when it began. All else that the recipes have changed hangs on these."""
    if not is_run_folder(folder.path):
        return given
    kept = {"propagation", "target_batch", "labelled_batch"} - given.model_fields_set
    return given.model_copy(update=folder.manifest().settings.model_dump(include=kept))


def allows_cpu_bf16(folder: RunFolder) -> bool:
    return not is_run_folder(folder.path) or folder.manifest().cpu_bf16


def known_to(*folders: RunFolder) -> Known:
    """How the runs that these folders hold, if any, have read their data."""
    manifests = [folder.manifest() for folder in folders if is_run_folder(folder.path)]
    classes = dict.fromkeys(name for manifest in manifests for name in manifest.classes)
    return Known(list(classes), all(each.heif for each in manifests), all(each.mends for each in manifests))


def check_settings(folder: RunFolder, settings: Settings) -> Manifest | None:
    """Refuses a folder that holds anything but an experiment with these settings. Returns that run's manifest."""
    path = folder.path
    if not is_run_folder(path):
        if path.is_file():
            raise InputError(f"{path} is a file; --out takes a folder")
        if path.exists() and (names := [entry.name for entry in visible(path)]):
            raise InputError(f"{path} is not a run folder, and holds {some(names, 3)}; choose another --out")
        return None
    manifest = folder.manifest()
    if manifest.job:
        raise InputError(f"{path} holds a labelling job; use d3gu-run continue, or choose another --out")
    compare_settings(folder, manifest.settings, settings)
    return manifest


def compare_settings(folder: RunFolder, stored: Settings, settings: Settings) -> None:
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
        if not is_run_folder(folder.path) or manifest.settings.stages > stored.settings.stages:
            folder.save_manifest(manifest)
        folder.tidy(len(folder.results().stages))
        yield
