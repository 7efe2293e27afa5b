"""From cached pixels to a network's input: the paper's training and test transforms, a batch at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from d3gu_ext.data.transfer import to_device

_ATTEMPTS = 10


@dataclass(frozen=True)
class Views:
    """Square views of `size` pixels, normalised by `mean` and `std`, made on the device that holds the pixels."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def stored_size(self) -> int:
        """The side at which images are decoded: 256 for views of 224."""
        return round(self.size * 256 / 224)

    def centre(self, pixels: Tensor) -> Tensor:
        """The centre crops [B, 3, size, size] of bytes [B, S, S, 3]."""
        start = (self.stored_size - self.size) // 2
        return self._normalised(pixels[:, start : start + self.size, start : start + self.size])

    def random(self, pixels: Tensor, min_area: float, flip: bool) -> Tensor:
        """Random resized crops [B, 3, size, size] of bytes [B, S, S, 3], drawn from torch's CPU generator."""
        boxes = to_device(random_boxes(len(pixels), self.stored_size, min_area), pixels.device)
        mirrored = to_device(torch.rand(len(pixels)) < 0.5, pixels.device) if flip else None
        crops = resized_crops(pixels.permute(0, 3, 1, 2), boxes, self.size, mirrored)
        mean, std = to_device(torch.tensor([self.mean, self.std])[..., None, None], pixels.device)
        return torch.addcmul(-mean / std, crops, 1 / (255 * std)).contiguous()

    def strong(self, pixels: Tensor, device: torch.device, seeds: Sequence[int] | None = None) -> Tensor:
        """Strong views [B, 3, size, size] on `device`, of bytes [B, S, S, 3] on the CPU."""
        from d3gu_ext.data.strong import strong_views  # torchvision takes a second or two, and few runs need it

        return self._normalised(to_device(strong_views(pixels, self.size, seeds), device))

    def _normalised(self, pixels: Tensor) -> Tensor:
        mean, std = to_device(torch.tensor([self.mean, self.std]), pixels.device)
        return ((pixels / 255 - mean) / std).permute(0, 3, 1, 2).contiguous()


def random_boxes(count: int, side: int, min_area: float) -> Tensor:
    """Top, left, height and width [count, 4], distributed as torchvision's `RandomResizedCrop` draws them."""
    area = torch.empty(count, _ATTEMPTS).uniform_(min_area, 1) * side**2
    ratio = torch.empty(count, _ATTEMPTS).uniform_(math.log(3 / 4), math.log(4 / 3)).exp()
    attempts = torch.stack([area / ratio, area * ratio], dim=2).sqrt().round().clamp(min=1)
    attempts = torch.cat([attempts, torch.full((count, 1, 2), side)], dim=1)  # failing all, the whole image
    first_that_fits = (attempts <= side).all(dim=2).int().argmax(dim=1)
    extent = attempts[torch.arange(count), first_that_fits]
    return torch.cat([(torch.rand(count, 2) * (side - extent + 1)).floor(), extent], dim=1)


def resized_crops(images: Tensor, boxes: Tensor, size: int, mirrored: Tensor | None = None) -> Tensor:
    """Each box of `images` [B, C, S, S] resized to [size, size] with Pillow's antialiased bilinear filter.

    The filter is separable, so a whole batch of different boxes takes two matrix products. With the channels between
    the two axes, neither needs a copy.
    """
    (count, channels, side, _), (top, left, height, width) = images.shape, boxes.T
    down, across = _filter(top, height, side, size), _filter(left, width, side, size)
    if mirrored is not None:
        across = torch.where(mirrored[:, None, None], across.flip(1), across)
    lines = images.transpose(1, 2).contiguous().float().flatten(2)
    crops = (down @ lines).view(count, size * channels, side) @ across.mT
    return crops.view(count, size, channels, size).transpose(1, 2)


def _filter(start: Tensor, length: Tensor, side: int, size: int) -> Tensor:
    """The weight [B, size, side] of each input pixel in each output pixel, along one axis."""
    start, length = start[:, None, None], length[:, None, None]
    inputs = torch.arange(side, device=start.device) + 0.5 - start
    outputs = (torch.arange(size, device=start.device)[:, None] + 0.5) * length / size
    weights = (1 - (inputs - outputs).abs() / (length / size).clamp(min=1)).clamp(min=0)
    weights = weights * ((inputs > 0) & (inputs < length))
    return weights / weights.sum(dim=2, keepdim=True)
