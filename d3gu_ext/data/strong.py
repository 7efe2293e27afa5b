"""The strong views that DiaNA's consistency loss trains on."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torchvision.transforms import v2

_GREY = 127


def strong_views(pixels: Tensor, size: int, seeds: Sequence[int] | None = None) -> Tensor:
    """Bytes [B, size, size, 3] from bytes [B, S, S, 3].

    With `seeds`, each view follows from its image and its seed alone. Otherwise they draw on torch's CPU generator.
    """
    views = pixels.new_empty(len(pixels), size, size, 3)
    for place, image in enumerate(pixels):
        with torch.random.fork_rng([], enabled=seeds is not None):
            if seeds is not None:
                torch.default_generator.manual_seed(seeds[place])
            views[place] = _transform(size)(image.permute(2, 0, 1)).permute(1, 2, 0)
    return views


@cache
def _transform(size: int) -> v2.Transform:
    """A flip, a shift, two of RandAugment's 14 operations that each apply half the time, and a grey square."""
    operation = v2.RandomChoice([v2.RandAugment(1, level, num_magnitude_bins=11) for level in range(1, 10)])
    return v2.Compose(
        [
            v2.CenterCrop(size),
            v2.RandomHorizontalFlip(),
            v2.RandomCrop(size, padding=size // 8, padding_mode="reflect"),
            v2.RandomApply([operation]),
            v2.RandomApply([operation]),
            v2.RandomErasing(p=1, scale=(0.25, 0.25), ratio=(1, 1), value=_GREY),
        ]
    )
