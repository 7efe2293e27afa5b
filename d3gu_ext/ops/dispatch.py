"""Choosing between the kernels and the torch forms. A CUDA tensor never takes the slower way without a warning."""

import os
import warnings
from dataclasses import replace
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from d3gu_ext.ops.check import check_kernels
from d3gu_ext.ops.kernels import Kernels
from d3gu_ext.ops.phases import phase
from d3gu_ext.ops.points import AnyPoints, Frame, Points
from d3gu_ext.ops.streaming import is_streamed

_REINSTALL = "`pip install -v --force-reinstall --no-deps .` in the d3gu_ext folder"


class KernelsUnavailable(RuntimeError):
    """Its message names the cause and the cure."""


def prepare(rows: Tensor, *others: Tensor) -> Points:
    """`rows` packed for the best form there is, in a frame that also has room for `others`."""
    return Frame.around(rows, *others, kernels=kernels_for(rows)).pack(rows)


@phase("packing")
def prepare_pool(rows: Tensor, *others: Tensor, device: torch.device) -> AnyPoints:
    """The same for work on `device`, for rows that may have to be streamed there."""
    if not is_streamed(rows, device):
        return prepare(rows, *others)
    return Frame.around(rows, *others, kernels=kernels_for(rows[:0].to(device)), device=device).stream(rows)


def kernels_for(rows: Tensor) -> Kernels | None:
    """None means the torch forms, which also serve float64, since the tensor cores would round it."""
    if not rows.is_cuda or rows.dtype == torch.float64:
        return None
    return _first_that_passes(rows.device, os.environ.get("D3GU_KERNELS") or "best")


def built_architectures() -> list[str]:
    return [name.split("-")[0] for name in _module().architectures.split()]


def load_kernels(device: torch.device) -> list[Kernels]:
    """The main loops that `device` can run, fastest first, and not yet checked."""
    card = torch.cuda.get_device_properties(device)
    portable = Kernels(_module(), device, "portable", card.multi_processor_count)
    try:
        portable.launch("probe")
    except RuntimeError as error:
        if "NoKernelImage" in str(error):
            raise KernelsUnavailable(
                f"the kernels were built for sm_{', sm_'.join(built_architectures())}, and the {card.name} is "
                f"sm_{card.major}{card.minor}. For sm_75 or later, unset CUDAARCHS and run {_REINSTALL}"
            ) from error
        raise KernelsUnavailable(
            f"the kernels cannot start on the {card.name} ({error}). They need NVIDIA's driver 580 or later; for an "
            f"older one, set CUDACXX to the nvcc of a toolkit that it supports and run {_REINSTALL}"
        ) from error
    if (card.major, card.minor) == (9, 0) and "90a" in built_architectures():
        return [replace(portable, main_loop="hopper"), portable]
    return [portable]


def _module() -> ModuleType:
    try:
        return import_module("_d3gu_kernels")
    except ImportError as error:
        raise KernelsUnavailable(
            f"this install has no CUDA kernels ({error}). On Linux, install a C++ compiler and Python's headers, "
            f"then run {_REINSTALL}, which fetches nvcc itself"
        ) from error


@cache
def _first_that_passes(device: torch.device, wanted: str) -> Kernels | None:
    if wanted not in ("best", "portable", "off"):
        raise ValueError(f"D3GU_KERNELS must be best, portable or off, got {wanted!r}")
    if wanted == "off":
        return None
    try:
        choices = [kernels for kernels in load_kernels(device) if wanted in ("best", kernels.main_loop)]
    except KernelsUnavailable as reason:
        warnings.warn(f"d3gu_ext is using plain torch, which is slower: {reason}.", RuntimeWarning, stacklevel=1)
        return None
    for kernels in choices:
        if not (fault := _fault_of(kernels)):
            return kernels
        warnings.warn(
            f"d3gu_ext is taking a slower way, because its {kernels.main_loop} kernels failed their check on {device} "
            f"({fault}). Please report the output of `d3gu-run check`.",
            RuntimeWarning,
            stacklevel=1,
        )
    return None


def _fault_of(kernels: Kernels) -> str | None:
    try:
        return next((outcome.name for outcome in check_kernels(kernels, kernels.device) if not outcome.passed), None)
    except torch.OutOfMemoryError:
        raise  # no fault of the kernels, so the next call should try them again
    except RuntimeError as error:
        return str(error)
