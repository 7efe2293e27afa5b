"""Counts what a call would ask of a GPU's host, which on small pools decides its time."""

from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import torch

from d3gu_ext.ops.kernels import Kernels

WAITING = ("aten::_local_scalar_dense", "aten::nonzero", "aten::_unique2", "aten::equal")


@dataclass
class Operations:
    waits: int = 0  # for the device
    launches: int = 0  # of our launchers


@contextmanager
def counted():
    """The counts are complete once the block has ended."""
    counts, run_on, tolist = Operations(), Kernels.run_on, torch.Tensor.tolist

    def counted_run(kernels, stream, launches):
        counts.launches += len(launches)
        return run_on(kernels, stream, launches)

    def counted_tolist(tensor):
        counts.waits += 1
        return tolist(tensor)

    with (
        mock.patch.object(Kernels, "run_on", counted_run),
        mock.patch.object(torch.Tensor, "tolist", counted_tolist),
        torch.autograd.profiler.profile() as profile,
    ):
        yield counts
    counts.waits += sum(event.name in WAITING for event in profile.function_events)
