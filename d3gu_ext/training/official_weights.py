"""The checkpoints of the official D³GU code, under the names that our model gives its weights."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from d3gu_ext.data.errors import InputError, some

_OUR_NAMES = {
    "net.backbone.": "backbone.",
    "net.neck.fcs.2.": "bottleneck.",
    "net.head.fcs.0.": "classifier.",
    "discriminator.fcs.": "discriminator.",
}
_UNUSED = "net.backbone.fc."  # ImageNet's classifier

# Its accuracies are a NumPy array, which torch does not rebuild unasked. NumPy 1 and 2 name the function differently.
_ARRAY_PARTS: list[Any] = [
    *((np.empty(0).__reduce__()[0], f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *(np.ndarray, np.dtype, np.dtypes.Float64DType),
]


def read_official(path: Path) -> dict[str, Tensor]:
    """Only tensors, numbers and arrays are unpickled, so no code in the file runs."""
    try:
        with torch.serialization.safe_globals(_ARRAY_PARTS):
            saved = torch.load(path, map_location="cpu", weights_only=True)
        parts = {part: saved[part].items() for part in ("net", "discriminator")}
        theirs = {f"{part}.{name}": value.detach() for part, weights in parts.items() for name, value in weights}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # unpickling a damaged file raises many types
        raise InputError(
            f"{path} is not a checkpoint of the official D³GU code, which holds the weights `net` and `discriminator` "
            "and no pickled objects"
        ) from error
    return {_our_name(path, name): value for name, value in theirs.items() if not name.startswith(_UNUSED)}


def load_official(model: nn.Module, path: Path) -> None:
    weights = read_official(path)
    theirs, ours = ({name: value.shape for name, value in state.items()} for state in (weights, model.state_dict()))
    if unlike := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
        raise InputError(f"{path} is a checkpoint of another model than this run's; they differ in {some(unlike, 3)}")
    model.load_state_dict(weights)


def _our_name(path: Path, name: str) -> str:
    for theirs, ours in _OUR_NAMES.items():
        if name.startswith(theirs):
            return ours + name.removeprefix(theirs)
    raise InputError(f"{path} holds {name}, but only a neck and a head of one layer each are implemented")
