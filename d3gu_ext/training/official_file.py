"""The keys in a YAML file of the official D³GU code. docs/official-code.md has their table.

Every key is honoured, named in a note because it changes no result, or named in an error.
"""

import difflib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from d3gu_ext.training.yaml_files import Pairs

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


def is_official(pairs: Pairs) -> bool:
    return any(key.partition(".")[0] in _GROUPS for key, _ in pairs)


class OfficialFile:
    """A file's values by their dotted keys, and what there is to say about them."""

    def __init__(self, path: Path, pairs: Pairs) -> None:
        self.path, self.values = path, dict[str, Any]()
        self.problems: list[str] = []
        self.notes: list[str] = []
        for key, value in pairs:
            if key in _GROUPS and not value:
                continue
            if self.values.get(key, value) != value:
                self.notes.append(f"{key} is set twice; as in the official code, the later {value} counts.")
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
            with suppress(ValidationError):
                value = TypeAdapter(type(_FIXED[key])).validate_python(value)
            if value != _FIXED[key]:
                self.problems.append(f"{key} is {value!r}, and only {_FIXED[key]!r} is implemented.")
        elif key not in _KEYS:
            close = difflib.get_close_matches(key.upper(), _KEYS, n=1, cutoff=0.85)
            self.problems.append(f"{key} is not a key that we know" + (f"; perhaps {close[0]}." if close else "."))
