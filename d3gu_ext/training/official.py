"""The YAML files of the official D³GU code, as our settings. docs/official-code.md has the table of keys.

Every key is honoured, named in a note because it changes no result, or named in an error.
"""

import difflib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from d3gu_ext.data.errors import InputError, listing, some

# A key's type, and the official code's value for a file that leaves it out.
_HONOURED: dict[str, tuple[Any, object]] = {
    "RANDOM_SEED": (NonNegativeInt, 888),
    "MODEL.BACKBONE.TYPE": (str, None),
    "MODEL.NECK.OUTPUT_DIM": (PositiveInt, None),
    "MODEL.DISCRIMINATOR.OUTPUT_DIM": (PositiveInt, None),
    "MODEL.DISCRIMINATOR.HIDDEN_DIMS": (list[PositiveInt], None),
    "MODEL.LOAD_FROM": (str, ""),
    "DATASET.IMAGELIST_ROOT": (str, ""),
    "DATASET.SOURCE.DOMAIN_NAMES": (list[str], []),
    "DATASET.TARGET.DOMAIN_NAMES": (list[str], []),
    "LOSS.INDOM_AUX_LOSS_WEIGHT": (NonNegativeFloat, 0.5),
    "TRAIN.NUM_EPOCH": (PositiveInt, 100),
    "TRAIN.BATCH_SIZE": (PositiveInt, 128),
    "TRAIN.TARGET.UNLABELED.BATCH_SIZE": (PositiveInt, 8),
    "TRAIN.TARGET.LABELED.BATCH_SIZE": (PositiveInt, 8),
    "SOLVER.OPTIMIZER": (Literal["sgd", "adam"], "sgd"),
    "SOLVER.LR": (PositiveFloat, 0.001),
    "SOLVER.WEIGHT_DECAY": (NonNegativeFloat, 0.0005),
    "SOLVER.BACKBONE_LR_RESCALE": (NonNegativeFloat, 0.1),
    "SAMPLER.TYPE": (str, ""),
    "SAMPLER.STAGE_BUDGET": (PositiveFloat, 100),
    "SAMPLER.NUM_STAGE": (NonNegativeInt, 5),
    "SAMPLER.USE_WEIGHT_RESCALE": (bool, False),
    "SAMPLER.WEIGHT_RESCALE_FACTOR": (NonNegativeFloat, 10),
    "SAMPLER.RANDOM_CAND_MAX_NUM": (PositiveInt, 50_000),
    "SAMPLER.CLUE.SOFTMAX_T": (PositiveFloat, 0.1),
    "SAMPLER.DANN.AGG": (str, None),
    "SAMPLER.DANN.APPLY_STAGE": (PositiveInt, 5),
}

_UTILITY, _CLASS_GRADIENT = "cls-grad-scaleXoneplus-cos", "cls-grad-scale"

# The keys of which we implement one value: the paper's.
_FIXED: dict[str, object] = {
    "MODEL.TYPE": "general_recognizer",
    "MODEL.BACKBONE.PRETRAINED": True,
    **{f"MODEL.{part}.TYPE": "fc" for part in ("NECK", "HEAD", "DISCRIMINATOR")},
    **{f"MODEL.{part}.ACTIVATION": "relu" for part in ("NECK", "HEAD", "DISCRIMINATOR")},
    **{f"MODEL.{part}.HIDDEN_DIMS": [] for part in ("NECK", "HEAD")},
    **{f"MODEL.{part}.DROPOUT": 0.0 for part in ("NECK", "HEAD")},
    "MODEL.DISCRIMINATOR.DROPOUT": 0.5,
    "LOSS.TYPE": "ce",
    "LOSS.DOMAIN_DISC_WEIGHT": 1.0,
    "TRAIN.TRAIN_TEACHER": False,
    "SOLVER.SCHEDULER": "InvLR",
    "SAMPLER.DOMAIN_T": 1.0,
    "SAMPLER.CLUSTER_METHOD": "kmeans",
    "SAMPLER.ENTROPY.SOFTMAX_T": 1.0,
    "SAMPLER.DANN.NORMALIZATION": "max",
    "SAMPLER.DANN.NORMALIZATION_LEVEL": "all",
    "SAMPLER.DANN.IS_DOMAINWISE": False,
    "SAMPLER.DANN.IS_CLASSWISE": False,
    "SAMPLER.DANN.DANNGRAD_WEIGHT": 1.0,
    "SAMPLER.DANN.ENTROPY_WEIGHT": 0.0,
}

# Where a file leaves one of these out we take the paper's value, though the official code would take another.
_OTHER_DEFAULT = [
    *("MODEL.BACKBONE.TYPE", "MODEL.BACKBONE.PRETRAINED", "MODEL.NECK.TYPE", "MODEL.NECK.OUTPUT_DIM"),
    *("MODEL.DISCRIMINATOR.OUTPUT_DIM", "MODEL.DISCRIMINATOR.HIDDEN_DIMS", "MODEL.DISCRIMINATOR.DROPOUT"),
    "SOLVER.SCHEDULER",
]

_UNUSED = {
    "DATA and --out take their place": ["DATASET.DATAROOT", "WORK_DIR"],
    "they follow from the data and the model": [
        *("DATASET.DATASET_NAME", "DATASET.NUM_CLASS", "DATASET.CLASS_LIST_PATH"),
        *(f"DATASET.{name}_MAPPING_PATH" for name in ("DATASET", "ID2CLASS", "ID2DOMAIN")),
        *("MODEL.BACKBONE.OUT_DIM", "MODEL.HEAD.OUTPUT_DIM"),
        *(f"MODEL.{part}.INPUT_DIM" for part in ("NECK", "HEAD", "DISCRIMINATOR")),
    ],
    "they only set loading and logging": [
        *(f"{part}.NUM_WORKER" for part in ("TRAIN", "TRAIN.TARGET.LABELED", "TRAIN.TARGET.UNLABELED", "VAL")),
        *("TRAIN.VAL_EPOCH", "TRAIN.ITER_REPORT", "VAL.BATCH_SIZE"),
        *("SAMPLER.VISUALIZE", "SAMPLER.VISUALIZE_NUM_PER_DOMAIN"),
    ],
}

_KEYS = {*_HONOURED, *_FIXED, *(key for keys in _UNUSED.values() for key in keys)}
_GROUPS = {key.rsplit(".", depth)[0] for key in _KEYS for depth in range(1, key.count(".") + 1)}
_BACKBONES = ("resnet18", "resnet34", "resnet50", "resnet101")
_SAMPLERS = {
    **{name: name for name in ("random", "entropy", "margin", "coreset", "badge", "aada", "clue", "kmeans")},
    "danngrad": "gu",
    "danngrad-cluster": "gu-kmeans",
}


def is_official(content: Mapping[object, object]) -> bool:
    return any(key in _GROUPS and isinstance(value, dict) for key, value in content.items())


def official_settings(
    path: Path, tree: yaml.Node, given: Mapping[str, object], say: Callable[[str], None]
) -> dict[str, object]:
    """The settings in the file at `path`, parsed as `tree`, for the caller to override with those `given`."""
    file = _File(path, tree)
    settings = {"recipe": "paper", **_model(file), **_training(file), **_sampling(file, given)}
    settings = {name: value for name, value in settings.items() if value is not None}
    settings |= _checkpoint(file, settings, given) | _data(file, given)
    if file.problems:
        raise InputError(f"{path} asks for what d3gu_ext cannot do:{listing(file.problems)}")
    say(f"Read {path} as a file of the official D³GU code.{listing(file.notes)}")
    return settings


class _File:
    """A file's values by their dotted keys, and what there is to say about them."""

    def __init__(self, path: Path, tree: yaml.Node) -> None:
        self.path, self.values = path, dict[str, Any]()
        self.problems: list[str] = []
        self.notes: list[str] = []
        for key, value in _flattened(tree):
            if self.values.get(key, value) != value:
                self.notes.append(f"{key} is set twice; as in the official code, the later {value!r} counts.")
            self.values[key] = value
        for key in self.values:
            self._check(key)
        for reason, keys in _UNUSED.items():
            if present := [key for key in keys if key in self.values]:
                self.notes.append(f"Not used, since {reason}: {', '.join(present)}.")
        self.note_absent(_OTHER_DEFAULT)

    def __getitem__(self, key: str) -> Any:
        return self.values.get(key, _HONOURED[key][1])

    def refuse(self, key: str, expected: str) -> None:
        self.problems.append(f"{key} is {self[key]!r}, and must be {expected}.")

    def note_absent(self, keys: list[str]) -> None:
        if absent := [key for key in keys if key not in self.values]:
            self.notes.append(f"Not set, so as in the paper and not as the official default: {', '.join(absent)}.")

    def find(self, key: str, otherwise: str) -> str | None:
        """The official code takes a path from the root of its checkout: the current folder, or one above the file."""
        if not self[key]:
            return None
        # pathlib's forms of these raise on an unknown user and on a name that is too long.
        name = os.path.expanduser(self[key])  # noqa: PTH111
        places = (folder / name for folder in (Path.cwd(), *self.path.resolve().parents))
        if found := next(filter(os.path.exists, places), None):
            return str(found)
        self.notes.append(f"{key} does not exist, so {otherwise}: {self[key]}")
        return None

    def _check(self, key: str) -> None:
        value = self.values[key]
        if key in _HONOURED:
            try:
                self.values[key] = TypeAdapter(_HONOURED[key][0]).validate_python(value)
            except ValidationError as error:
                self.problems.append(f"{key}{error.errors()[0]['msg'].removeprefix('Input')}, got {value!r}.")
                self.values[key] = _HONOURED[key][1]
        elif key in _FIXED:
            with suppress(ValidationError):  # to YAML, 5e-1 is text
                value = TypeAdapter(type(_FIXED[key])).validate_python(value)
            if value != _FIXED[key]:
                self.problems.append(f"{key} is {value!r}, and only {_FIXED[key]!r} is implemented.")
        elif key not in _KEYS:
            close = difflib.get_close_matches(key.upper(), _KEYS, n=1, cutoff=0.85)
            self.problems.append(f"{key} is not a key that we know" + (f"; perhaps {close[0]}." if close else "."))


def _flattened(group: Any, prefix: str = "") -> Iterator[tuple[str, object]]:
    """It walks the parser's nodes, since loading the file would drop a repeated key without a word."""
    for name, node in group.value:
        key = f"{prefix}{name.value}"
        if key in _GROUPS and isinstance(node, yaml.MappingNode):
            yield from _flattened(node, f"{key}.")
        elif not (key in _GROUPS and node.value == ""):
            yield key, yaml.SafeLoader("").construct_document(node)


def _model(file: _File) -> dict[str, object]:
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


def _training(file: _File) -> dict[str, object]:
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


def _sampling(file: _File, given: Mapping[str, object]) -> dict[str, object]:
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


def _utility_sampler(file: _File, sampler: str) -> str:
    file.note_absent(["SAMPLER.DANN.AGG", "SAMPLER.DANN.ENTROPY_WEIGHT"])
    if sampler == "gu" and file["SAMPLER.DANN.AGG"] == _CLASS_GRADIENT:
        return "gu-cls"
    if file["SAMPLER.DANN.AGG"] not in (_UTILITY, None):
        file.refuse("SAMPLER.DANN.AGG", f"{_UTILITY!r}, or {_CLASS_GRADIENT!r} with the danngrad sampler")
    return sampler


def _stages_with_utility(file: _File) -> int:
    stages, last = file["SAMPLER.NUM_STAGE"], file["SAMPLER.DANN.APPLY_STAGE"]
    if last < stages:
        file.notes.append(
            f"SAMPLER.NUM_STAGE is cut to {last}, since after SAMPLER.DANN.APPLY_STAGE the official code picks without "
            "the utility. With --stages the run goes further, and keeps it."
        )
    return min(stages, last)


def _data(file: _File, given: Mapping[str, object]) -> dict[str, object]:
    """If another source is given, the file's own becomes a target."""
    sources, targets = file["DATASET.SOURCE.DOMAIN_NAMES"], file["DATASET.TARGET.DOMAIN_NAMES"]
    if len(sources) > 1:
        file.refuse("DATASET.SOURCE.DOMAIN_NAMES", "one domain")
    if targets and "source" in given:
        targets = [domain for domain in (*sources, *targets) if domain != given["source"]]
    lists = file.find("DATASET.IMAGELIST_ROOT", "the lists or class folders in DATA are read")
    return {"targets": targets or None, "lists": lists} | ({"source": sources[0]} if sources else {})


def _checkpoint(file: _File, settings: Mapping[str, object], given: Mapping[str, object]) -> dict[str, object]:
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
