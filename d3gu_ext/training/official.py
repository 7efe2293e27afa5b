"""A YAML file of the official D³GU code, as our settings."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from d3gu_ext.data.errors import InputError, listing, some
from d3gu_ext.training.official_file import OfficialFile
from d3gu_ext.training.yaml_files import Pairs

_UTILITY, _CLASS_GRADIENT = "cls-grad-scaleXoneplus-cos", "cls-grad-scale"
_BACKBONES = ("resnet18", "resnet34", "resnet50", "resnet101")
_SAMPLERS = {
    **{name: name for name in ("random", "entropy", "margin", "coreset", "badge", "aada", "clue", "kmeans")},
    "danngrad": "gu",
    "danngrad-cluster": "gu-kmeans",
}


def official_settings(
    path: Path, pairs: Pairs, given: Mapping[str, object], say: Callable[[str], None]
) -> dict[str, object]:
    """The settings in the file at `path`, loaded as `pairs`, for the caller to override with those `given`."""
    file = OfficialFile(path, pairs)
    settings = {"recipe": "paper", **_model(file), **_training(file), **_sampling(file, given)}
    settings = {name: value for name, value in settings.items() if value is not None}
    settings |= _checkpoint(file, settings, given) | _data(file, given)
    if file.problems:
        raise InputError(f"{path} asks for what d3gu_ext cannot do:{listing(file.problems)}")
    say(f"Read {path} as a file of the official D³GU code.{listing(file.notes)}")
    return settings


def _model(file: OfficialFile) -> dict[str, object]:
    backbone, hidden = file["MODEL.BACKBONE.TYPE"], file["MODEL.DISCRIMINATOR.HIDDEN_DIMS"]
    if backbone not in (*_BACKBONES, None):
        file.refuse("MODEL.BACKBONE.TYPE", f"one of {some(_BACKBONES)}")
    if hidden is not None and (len(hidden) != 2 or hidden[0] != hidden[1]):
        file.refuse("MODEL.DISCRIMINATOR.HIDDEN_DIMS", "two equal widths")

    # There, the script that is run decides the loss. The file shows it only by the number of outputs.
    outputs, targets = file["MODEL.DISCRIMINATOR.OUTPUT_DIM"], len(file["DATASET.TARGET.DOMAIN_NAMES"])
    losses = {targets + 2: "decomposed", targets + 1: "all-way", 2: "binary"}
    if outputs is not None and (outputs not in losses or not targets):
        expected = f"2 (binary), N + 1 (all-way) or N + 2 (D³) for the N = {targets} in DATASET.TARGET.DOMAIN_NAMES"
        file.refuse("MODEL.DISCRIMINATOR.OUTPUT_DIM", expected)
    return {
        "backbone": backbone and f"{backbone}.tv_in1k",
        "bottleneck": file["MODEL.NECK.OUTPUT_DIM"],
        "hidden": hidden[0] if hidden else None,
        "loss": losses.get(outputs),
        "alpha": file["LOSS.INDOM_AUX_LOSS_WEIGHT"],
    }


def _training(file: OfficialFile) -> dict[str, object]:
    """A file describes either the pretraining or, if it names a sampler, the stages after it."""
    phase = "stage" if file["SAMPLER.TYPE"] else "pretrain"
    if file["SOLVER.OPTIMIZER"] == "adam":
        file.notes.append("SOLVER.SCHEDULER is not followed: Adam keeps its rate here.")
    return {
        "seed": file["RANDOM_SEED"],
        f"{phase}_epochs": file["TRAIN.NUM_EPOCH"],
        f"{phase}_lr": file["SOLVER.LR"],
        "optimiser": file["SOLVER.OPTIMIZER"],
        "weight_decay": file["SOLVER.WEIGHT_DECAY"],
        "backbone_lr_scale": file["SOLVER.BACKBONE_LR_RESCALE"],
        "source_batch": file["TRAIN.BATCH_SIZE"],
        "target_batch": file["TRAIN.TARGET.UNLABELED.BATCH_SIZE"],
        "labelled_batch": file["TRAIN.TARGET.LABELED.BATCH_SIZE"],
    }


def _sampling(file: OfficialFile, given: Mapping[str, object]) -> dict[str, object]:
    if not file["SAMPLER.TYPE"]:
        if unused := [key for key in file.values if key.startswith("SAMPLER.") and key != "SAMPLER.TYPE"]:
            file.notes.append(f"Not used, since without SAMPLER.TYPE the run only pretrains: {', '.join(unused)}.")
        return {"stages": 0}
    sampler = _SAMPLERS.get(file["SAMPLER.TYPE"].removeprefix("target-combined_").removesuffix("_sampler"))
    if sampler is None:
        file.refuse("SAMPLER.TYPE", f"target-combined_X_sampler, where X is one of {some([*_SAMPLERS])}")
    stages, budget = file["SAMPLER.NUM_STAGE"], file["SAMPLER.STAGE_BUDGET"]
    if sampler in ("gu", "gu-kmeans"):
        sampler, stages = _utility_sampler(file, sampler), _stages_with_utility(file)
    beta = file["SAMPLER.WEIGHT_RESCALE_FACTOR"] if file["SAMPLER.USE_WEIGHT_RESCALE"] else 1
    subsamples = given.get("sampler", sampler) in ("gu-kmeans", "clue")
    return {
        "sampler": sampler,
        "stages": stages,
        **({"budget": budget // 1} if budget > 1 else {"budget_share": budget}),
        # Another sampler's file holds leftovers for these, which must not reach a sampler given as an option.
        "beta": beta if sampler == "gu-kmeans" else None,
        "temperature": file["SAMPLER.CLUE.SOFTMAX_T"] if sampler == "clue" else None,
        "subsample": file["SAMPLER.RANDOM_CAND_MAX_NUM"] if subsamples else None,
        "n_init": 10,  # the default of the scikit-learn that it uses
    }


def _utility_sampler(file: OfficialFile, sampler: str) -> str:
    file.note_absent(["SAMPLER.DANN.AGG", "SAMPLER.DANN.ENTROPY_WEIGHT"])
    if sampler == "gu" and file["SAMPLER.DANN.AGG"] == _CLASS_GRADIENT:
        return "gu-cls"
    if file["SAMPLER.DANN.AGG"] not in (_UTILITY, None):
        file.refuse("SAMPLER.DANN.AGG", f"{_UTILITY!r}, or {_CLASS_GRADIENT!r} with the danngrad sampler")
    return sampler


def _stages_with_utility(file: OfficialFile) -> int:
    stages, last = file["SAMPLER.NUM_STAGE"], file["SAMPLER.DANN.APPLY_STAGE"]
    if last < stages:
        file.notes.append(
            f"SAMPLER.NUM_STAGE is cut to {last}, since after SAMPLER.DANN.APPLY_STAGE the official code picks without "
            "the utility. With --stages the run goes further, and keeps it."
        )
    return min(stages, last)


def _data(file: OfficialFile, given: Mapping[str, object]) -> dict[str, object]:
    """If another source is given, the file's own becomes a target."""
    sources, targets = file["DATASET.SOURCE.DOMAIN_NAMES"], file["DATASET.TARGET.DOMAIN_NAMES"]
    if len(sources) > 1:
        file.refuse("DATASET.SOURCE.DOMAIN_NAMES", "one domain")
    if targets and "source" in given:
        targets = [domain for domain in (*sources, *targets) if domain != given["source"]]
    lists = file.find("DATASET.IMAGELIST_ROOT", "the lists or class folders in DATA are read")
    return {"targets": targets or None, "lists": lists} | ({"source": sources[0]} if sources else {})


def _checkpoint(file: OfficialFile, settings: Mapping[str, object], given: Mapping[str, object]) -> dict[str, object]:
    """A checkpoint is the pretraining of the file's own model on its own domains, and stands in for no other."""
    own = {
        "source": next(iter(file["DATASET.SOURCE.DOMAIN_NAMES"]), None),
        "targets": file["DATASET.TARGET.DOMAIN_NAMES"],
    } | {name: settings.get(name) for name in ("recipe", "backbone", "bottleneck", "hidden", "loss", "alpha")}
    changed = [name for name, value in own.items() if name in given and not _is_same(given[name], value)]
    if changed and file["MODEL.LOAD_FROM"]:
        file.notes.append(f"MODEL.LOAD_FROM is used only by a run that keeps the file's {', '.join(changed)}.")
        return {}
    return {"load_from": file.find("MODEL.LOAD_FROM", "the run pretrains first, as in the paper")}


def _is_same(given: Any, own: object) -> bool:
    """The command line gives numbers and lists as text. What the file leaves open goes with anything."""
    if isinstance(given, str) and isinstance(own, list):
        given = [name.strip() for name in given.split(",")]
    with suppress(ValidationError):
        given = TypeAdapter(type(own)).validate_python(given)
    return own in (None, [], given)
