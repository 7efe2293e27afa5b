"""The three recipes: values for the settings that the user left open, given the data."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from d3gu_ext.data.dataset import SOURCE, Dataset
from d3gu_ext.training import diana_recipes
from d3gu_ext.training.settings import Settings

_RESNET = "resnet50.tv_in1k"  # torchvision's first ImageNet weights, which the paper used
_FIXED: dict[str, dict[str, object]] = {
    "frozen": {},
    "finetune": {"backbone": _RESNET, "pretrain_lr": 0.005, "stage_lr": 0.002},
    "paper": {"backbone": _RESNET, "pretrain_lr": 0.001, "stage_lr": 0.0003, "precision": "fp32"},
}
_FEWEST_STEPS = {"frozen": (400, 120), "finetune": (1000, 400)}  # in pretraining and in a stage
# Propagation gives a stage more labels to fit. It also leaves the model unsure of fewer images, and then a β below
# the paper's 4, which spreads the sampler's weight more widely, picks better.
_FEWEST_STEPS_WITH_PROPAGATION = 200
_FROZEN_WITH_PROPAGATION = {"stage_lr": 0.015, "beta": 2.0}
# More targets share as many images, or a step's time and memory would grow with their number. Small batches cost a
# little accuracy, so features, which are cheap, get more.
_MOST_FULL_BATCHES = {"frozen": 20, "finetune": 5}


@dataclass(frozen=True)
class Benchmark:
    """The settings of the official D³GU code for one data set."""

    name: str
    classes: int
    epochs: dict[str, tuple[int, int]]  # by source domain: in pretraining and in a stage
    settings: dict[str, object] = field(default_factory=dict)


OFFICE_31 = Benchmark(
    "Office-31", 31, {"amazon": (200, 100), "dslr": (672, 336), "webcam": (432, 216)}, {"neighbours": 5}
)
OFFICE_HOME = Benchmark(
    "OfficeHome",
    65,
    {"art": (200, 100), "clipart": (120, 60), "product": (120, 60), "real": (120, 60)},
    {"target_batch": 24, "budget": 100},
)
OFFICE_HOME_PAIR = Benchmark(
    "OfficeHome with one target",
    65,
    {"art": (120, 60), "clipart": (60, 30), "product": (60, 30), "real": (60, 30)},
    {"source_batch": 32, "loss": "binary", "budget": 100},
)
DOMAIN_NET = Benchmark(
    "DomainNet",
    345,
    dict.fromkeys(("clipart", "infograph", "painting", "sketch"), (64, 24)) | {"quickdraw": (24, 12), "real": (64, 12)},
    {"bottleneck": 512, "hidden": 1024, "alpha": 0.05, "source_batch": 48, "target_batch": 8, "budget": 2500},
)


def recognise(dataset: Dataset) -> Benchmark | None:
    """The benchmark that has this data's domains and number of classes."""
    office_home = OFFICE_HOME_PAIR if len(dataset.targets) == 1 else OFFICE_HOME
    domains = set(map(plain_name, dataset.domains))
    for benchmark in (OFFICE_31, office_home, DOMAIN_NET):
        if benchmark.classes == len(dataset.classes) and benchmark.epochs.keys() >= domains:
            return benchmark
    return None


def with_recipe(settings: Settings, dataset: Dataset) -> Settings:
    """`settings`, with the recipe's value for all that the user did not give. A value filled first stays."""
    benchmark = recognise(dataset) if settings.recipe == "paper" else None
    if settings.recipe == "paper" and settings.objective == "diana":
        if benchmark is DOMAIN_NET:
            settings = _filled(settings, diana_recipes.domain_net(settings))
        else:
            settings = _filled(settings, diana_recipes.office_home(dataset))
    settings = _filled(settings, _FIXED[settings.recipe] | (benchmark.settings if benchmark else {}))
    # A published method runs as it was published.
    settings = _filled(settings, {"propagation": settings.recipe != "paper" and settings.objective == "d3gu"})
    if settings.propagation and settings.recipe == "frozen":
        settings = _filled(settings, _FROZEN_WITH_PROPAGATION)
    if settings.recipe != "paper" and "target_batch" not in settings.model_fields_set:
        settings = _filled(settings, _shared_batches(settings, len(dataset.targets)))
    if settings.budget_share:
        budget = max(1, int(settings.budget_share * len(dataset.pool_rows())))
        settings = settings.model_copy(update={"budget": budget})
    return _filled(_scheduled(settings, benchmark, dataset), {"targets": dataset.domains[1:]})


def _scheduled(settings: Settings, benchmark: Benchmark | None, dataset: Dataset) -> Settings:
    rows = dataset.pool_rows() if dataset.source_free else dataset.train_rows(SOURCE)
    epoch = max(1, len(rows) // settings.source_batch)
    in_epochs = {"pretrain_steps": settings.pretrain_epochs, "stage_steps": settings.stage_epochs}
    settings = _filled(settings, {name: epochs * epoch for name, epochs in in_epochs.items() if epochs})
    if settings.recipe == "paper":
        return _filled(settings, _published_schedule(benchmark, dataset, epoch))
    return _filled(settings, _short_schedule(settings, dataset, epoch))


def _shared_batches(settings: Settings, targets: int) -> dict[str, int]:
    sizes, full = settings.model_dump(include={"target_batch", "labelled_batch"}), _MOST_FULL_BATCHES[settings.recipe]
    return {name: min(size, math.ceil(size * full / targets)) for name, size in sizes.items()}


def _published_schedule(benchmark: Benchmark | None, dataset: Dataset, epoch: int) -> dict[str, int]:
    if benchmark and not dataset.source_free:  # its epochs suit the size of each source
        pretrain, stage = (epochs * epoch for epochs in benchmark.epochs[plain_name(dataset.domains[SOURCE])])
    else:  # OfficeHome's epochs, kept within the lengths of Office-31's and DomainNet's runs
        pretrain = min(max(120 * epoch, 5_000), 60_000)
        stage = pretrain // 2
    return {"pretrain_steps": pretrain, "stage_steps": stage}


def _short_schedule(settings: Settings, dataset: Dataset, epoch: int) -> dict[str, int]:
    """Long enough for a few passes over the source, over a round's labels and over the propagated ones."""
    pretrain, stage = _FEWEST_STEPS[settings.recipe]
    pass_over_new_labels = settings.budget // (settings.labelled_batch * len(dataset.targets))
    pretrain, stage = max(pretrain, 8 * epoch), max(stage, 2 * epoch, 20 * pass_over_new_labels)
    if not settings.propagation:
        return {"pretrain_steps": pretrain, "stage_steps": stage}
    pass_over_pool = len(dataset.pool_rows()) // (settings.target_batch * len(dataset.targets))
    stage = max(stage, _FEWEST_STEPS_WITH_PROPAGATION, 2 * pass_over_pool)
    return {"pretrain_steps": max(pretrain, 2 * pass_over_pool), "stage_steps": stage}


def _filled(settings: Settings, values: Mapping[str, object]) -> Settings:
    given = {name for name in settings.model_fields_set if getattr(settings, name) is not None}
    return settings.model_copy(update={name: value for name, value in values.items() if name not in given})


def plain_name(domain: str) -> str:
    """OfficeHome's last domain goes by Real, Real World, Real_World and RealWorld."""
    return re.sub(r"[ _-]?world$", "", domain.lower())
