"""What the trainer is fed: cached pixels when the backbone trains, cached features when it is frozen."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from d3gu_ext.data.cache import RowCache
from d3gu_ext.data.errors import InputError
from d3gu_ext.data.views import Views
from d3gu_ext.training.backbones import Backbone
from d3gu_ext.training.devices import mixed_precision


class Inputs(Protocol):
    """The model's input, on its device, for rows [B] of a data set."""

    def for_training(self, rows: np.ndarray, strong: np.ndarray) -> Tensor:
        """Plain views of `rows`, and then strong views of the rows `strong`."""

    def for_testing(self, rows: np.ndarray) -> Tensor: ...


class Features:
    """A frozen backbone's features [N, D], all on the device."""

    def __init__(self, features: Tensor) -> None:
        self._features = features

    def for_testing(self, rows: np.ndarray) -> Tensor:
        return self._features[torch.from_numpy(rows).to(self._features.device)]

    def for_training(self, rows: np.ndarray, strong: np.ndarray) -> Tensor:
        return self.for_testing(np.concatenate([rows, strong]))


class Images:
    """Decoded images that stay on disk; row i is `pixels[positions[i]]`. Views of them are made on the device."""

    def __init__(
        self, pixels: np.ndarray, positions: np.ndarray, views: Views, min_area: float, flip: bool, device: torch.device
    ) -> None:
        self._pixels, self._positions, self._device = pixels, positions, device
        self._views, self._min_area, self._flip = views, min_area, flip

    def for_training(self, rows: np.ndarray, strong: np.ndarray) -> Tensor:
        return self._views.random(self._read(np.concatenate([rows, strong])), self._min_area, self._flip)

    def for_testing(self, rows: np.ndarray) -> Tensor:
        return self._views.centre(self._read(rows))

    def _read(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self._pixels[self._positions[rows]]).to(self._device)


def pixel_cache(views: Views) -> RowCache:
    size = views.stored_size
    return RowCache(f"pixels/{size}", size, (size, size, 3), np.uint8, lambda pixels: pixels)


def feature_cache(backbone: Backbone, device: torch.device, bf16: bool) -> RowCache:
    @torch.no_grad()
    def encode(pixels: np.ndarray) -> np.ndarray:
        images = backbone.views.centre(torch.from_numpy(pixels).to(device))
        with mixed_precision(bf16, device):
            features = backbone.module.to(device)(images).float().cpu().numpy()
        if not np.isfinite(features).all():
            raise InputError("the backbone returns NaN or infinite features for some of the images")
        return features

    name = f"features/{backbone.fingerprint[:24]}-{backbone.response[:8]}-{'bf16' if bf16 else 'fp32'}"
    return RowCache(name, backbone.views.stored_size, (backbone.dim,), np.float32, encode)
