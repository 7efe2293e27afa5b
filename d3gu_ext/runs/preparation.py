"""What experiments and labelling jobs do between their quick checks and their first write."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from d3gu_ext.data import ranks
from d3gu_ext.data.dataset import Dataset
from d3gu_ext.data.errors import InputError, count
from d3gu_ext.data.inspection import inspect_images
from d3gu_ext.data.progress import Progress
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.origin import Inheritance, find_origin
from d3gu_ext.runs.samplers import name_of
from d3gu_ext.samplers import Sampler
from d3gu_ext.training.backbones import MODULE, backbone_of
from d3gu_ext.training.factory import LearnerFactory
from d3gu_ext.training.official_weights import read_official
from d3gu_ext.training.settings import Settings


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset  # without the images that cannot be read
    hashes: list[bytes]  # by row
    backbone_hash: str
    factory: LearnerFactory
    inheritance: Inheritance | None  # from the run that this one starts from, until it has a stage of its own


def take_code(settings: dict[str, Any]) -> tuple[nn.Module | None, Sampler | None]:
    """The caller's own backbone and sampler, if `settings` has any. Their names take their place there."""
    module, sampler = settings.get("backbone"), settings.get("sampler")
    if isinstance(module, nn.Module):
        settings["backbone"] = f"{MODULE}{type(module).__name__}"
    if callable(sampler):
        settings["sampler"] = name_of(sampler)
    return module if isinstance(module, nn.Module) else None, sampler if callable(sampler) else None


def check_picking(settings: Settings, dataset: Dataset) -> None:
    pool = len(dataset.pool_rows())
    if settings.stages and settings.budget > pool:
        raise InputError(f"the budget of {settings.budget:,} is above the pool of {count(pool, 'target image')}")
    if settings.subsample and settings.budget > settings.subsample:
        raise InputError(f"the budget of {settings.budget:,} is above the subsample of {settings.subsample:,}")


def prepare(
    folder: RunFolder,
    dataset: Dataset,
    settings: Settings,
    device: torch.device,
    module: nn.Module | None,
    progress: Progress,
    cpu_bf16: bool,
) -> Prepared:
    """Loads the backbone, which may mean a download, and then reads every image."""
    if len(set(ranks.gathered((folder.path.resolve(), settings.model_dump_json(exclude={"device"}))))) > 1:
        raise InputError("under torchrun the ranks share one run, and must all be given the same folder and settings")
    _check_model(settings)
    for line in dataset.describe():
        progress.say(line)
    backbone = backbone_of(settings, module)
    if len(set(ranks.gathered(backbone.fingerprint))) > 1:
        raise InputError("the ranks' backbones have different weights; seed torch alike on all before you build yours")
    if settings.top_k and settings.top_k > backbone.dim:
        raise InputError(f"top_k must be at most the backbone's {backbone.dim:,} features, got {settings.top_k:,}")
    if settings.load_from and not folder.has_model():
        read_official(Path(settings.load_from).expanduser())  # only to refuse a bad file before the long work
    factory = LearnerFactory(backbone, settings, device, cpu_bf16)
    dataset, hashes = inspect_images(dataset, factory.cache.positions(), settings.skip_broken, progress)
    factory.cache.check_space(hashes)
    origin = None if folder.has_model() else find_origin(settings, folder)
    inheritance = origin.inheritance(settings, backbone.fingerprint, hashes, progress) if origin else None
    return Prepared(dataset, hashes, backbone.fingerprint, factory, inheritance)


def _check_model(settings: Settings) -> None:
    if settings.recipe != "frozen":
        return
    if settings.load_from:
        raise InputError("load_from brings a trained backbone, and so needs the recipe finetune or paper, not frozen")
    if settings.objective == "shot" and not (settings.bottleneck or settings.cosine_head):
        raise InputError("shot fixes the classifier, so with a frozen backbone and bottleneck 0 nothing would train")
