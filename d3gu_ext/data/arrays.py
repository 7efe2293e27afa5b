"""Arrays in .npy and .safetensors files, mapped into memory and not read."""

import json
from pathlib import Path
from tokenize import TokenError

import numpy as np
import safetensors
import torch
from torch import Tensor

from d3gu_ext.data.errors import InputError, some
from d3gu_ext.ops.arrays import shared_tensor

_TYPES = {
    **{"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16},
    **{"I64": torch.int64, "I32": torch.int32, "U8": torch.uint8, "BOOL": torch.bool},
}


def map_array(path: Path, name: str) -> Tensor:
    """The file's only array, or among several the one called `name`."""
    if path.suffix.lower() not in (".npy", ".safetensors"):
        raise InputError(f"{path} must be a .npy or .safetensors file")
    try:
        return _map_npy(path) if path.suffix.lower() == ".npy" else _map_safetensors(path, name)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, TypeError, SyntaxError, TokenError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is not a whole {path.suffix} file of numbers: {error}") from error


def _map_npy(path: Path) -> Tensor:
    array = np.lib.format.open_memmap(path, mode="r")
    return shared_tensor(array.astype(array.dtype.newbyteorder("="), copy=False))


def _map_safetensors(path: Path, name: str) -> Tensor:
    """The library checks the file. Its own map is writable, which the system refuses for a file larger than memory."""
    content = np.memmap(path, mode="r")
    with safetensors.safe_open(path, "numpy") as file:
        names = file.keys()
    if len(names) != 1 and name not in names:
        raise InputError(f"{path} must hold one tensor, or one called {name}, but holds {some(names) or 'none'}")
    start = 8 + int.from_bytes(content[:8], "little")
    entry = json.loads(content[8:start].tobytes())[name if name in names else names[0]]
    if entry["dtype"] not in _TYPES:
        raise InputError(f"{path} holds numbers of type {entry['dtype']}; save them as one of {some([*_TYPES])}")
    first, last = entry["data_offsets"]
    if first == last:
        return torch.empty(entry["shape"], dtype=_TYPES[entry["dtype"]])
    return shared_tensor(content[start + first : start + last]).view(_TYPES[entry["dtype"]]).view(entry["shape"])
