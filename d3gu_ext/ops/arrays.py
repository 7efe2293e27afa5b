"""NumPy's arrays as tensors."""

import warnings
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    import numpy as np


def shared_tensor(array: "np.ndarray") -> Tensor:
    """A tensor on the array's own memory, which may be a read-only map of a file: the package writes to no input."""
    if any(stride < 0 for stride in array.strides):  # torch has no reversed views
        array = array.copy()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)
