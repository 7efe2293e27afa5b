"""How to go on from a stage that has diverged or run out of memory. This module loads no torch."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from d3gu_ext.data.errors import DivergenceError

if TYPE_CHECKING:
    from d3gu_ext.runs.folder import RunFolder
    from d3gu_ext.training.settings import Settings

_SAFE_RATE = 0.01
# A CUDA card has an error class of its own, with these words too. The CPU and MPS raise a plain RuntimeError.
_OUT_OF_MEMORY = re.compile("OutOfMemoryError|out of memory|can't allocate memory|not enough memory|bad_alloc")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(repr(error)))


@contextmanager
def with_advice(folder: RunFolder, settings: Settings, stage: int) -> Iterator[None]:
    try:
        yield
    except DivergenceError as error:
        rate = "stage_lr" if stage or settings.comes_pretrained else "pretrain_lr"
        lower = min(getattr(settings, rate) / 10, _SAFE_RATE)
        raise DivergenceError(
            f"training diverged in stage {stage}: {error}. {folder.path} keeps all labels and the checkpoints from "
            f"before that. For a lower rate, {_how_to_set(folder, settings, {rate: lower})}"
        ) from None
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error) and settings.recipe != "frozen":  # a frozen run's batches are tiny
            halves = {name: max(1, getattr(settings, name) // 2) for name in ("source_batch", "target_batch")}
            error.add_note(f"For smaller batches, {_how_to_set(folder, settings, halves)}")
        raise


def _how_to_set(folder: RunFolder, settings: Settings, values: dict[str, float]) -> str:
    """An experiment stands for one choice of settings. A job must go on in its folder, which holds the labels."""
    if not folder.manifest().job:
        lines = "".join(f"\n  {name}: {value:g}" for name, value in values.items())
        return f"start again with another --out, and with this in the --config file:{lines}"
    options = [word for name, value in values.items() for word in ("--set", f"{name}={value:g}")]
    own_sampler = ["--sampler", settings.sampler] if ":" in settings.sampler else []
    return f"go on with:\n  {shlex.join(['d3gu-run', 'continue', str(folder.path), *options, *own_sampler])}"
