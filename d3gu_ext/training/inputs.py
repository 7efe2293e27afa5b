"""What the trainer is fed: cached pixels when the backbone trains, cached features when it is frozen."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from d3gu_ext.data.cache import RowCache
from d3gu_ext.data.transfer import read_ahead, to_device
from d3gu_ext.data.views import Views


class Wanted(NamedTuple):
    """The rows of one step, to be given in this order."""

    plain: np.ndarray
    strong: np.ndarray


class Inputs(Protocol):
    """The model's input, on its device, for batches of a data set's rows."""

    def for_testing(self, batches: Iterable[np.ndarray]) -> Iterator[Tensor]: ...

    def for_training(self, steps: Iterable[Wanted], strong_rows: np.ndarray) -> Iterator[Tensor]:
        """`strong_rows` are all that any step may want in a strong view, sorted.

        It may read ahead, but draws a step's random numbers, from torch's CPU generator, only once asked for that step.
        """


@dataclass(frozen=True)
class Features:
    """A frozen backbone's features, all on the device."""

    features: Tensor  # [N, D]
    encode_strong: Callable[[np.ndarray], np.ndarray] | None = None  # rows [R] to features of a few views [R, V, D]

    def for_testing(self, batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        return map(self._of, batches)

    def for_training(self, steps: Iterable[Wanted], strong_rows: np.ndarray) -> Iterator[Tensor]:
        if not (len(strong_rows) and self.encode_strong):
            return self.for_testing(step.plain for step in steps)
        device = self.features.device
        views = to_device(self.encode_strong(strong_rows), device)

        def with_strong(step: Wanted) -> Tensor:
            rows, view = strong_rows.searchsorted(step.strong), torch.randint(views.shape[1], step.strong.shape)
            return torch.cat([self._of(step.plain), views[to_device(rows, device), to_device(view, device)]])

        return map(with_strong, steps)

    def _of(self, rows: np.ndarray) -> Tensor:
        return self.features.index_select(0, to_device(rows, self.features.device))


@dataclass(frozen=True)
class Images:
    """Decoded images that stay on disk. All views of them but the strong ones are made on the device."""

    pixels: RowCache
    positions: np.ndarray  # of each row in the cache
    views: Views
    min_area: float
    flip: bool
    device: torch.device

    def for_testing(self, batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        return (self.views.centre(to_device(pixels, self.device)) for pixels in self._read(batches))

    def for_training(self, steps: Iterable[Wanted], strong_rows: np.ndarray) -> Iterator[Tensor]:
        steps, ahead = itertools.tee(steps)
        for step, pixels in zip(steps, self._read(map(np.concatenate, ahead)), strict=True):
            plain, strong = pixels.split([len(step.plain), len(step.strong)])
            images = self.views.random(to_device(plain, self.device), self.min_area, self.flip)
            yield torch.cat([images, self.views.strong(strong, self.device)]) if len(strong) else images

    def _read(self, batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        return read_ahead(self.pixels, (self.positions[rows] for rows in batches), self.device)
