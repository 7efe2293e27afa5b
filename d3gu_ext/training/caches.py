"""What is kept of each image between runs: its pixels, or a frozen backbone's features."""

import zlib

import numpy as np
import torch
from torch import Tensor

from d3gu_ext.data.cache import RowCache
from d3gu_ext.data.errors import InputError
from d3gu_ext.data.views import Views
from d3gu_ext.training.backbones import Backbone
from d3gu_ext.training.devices import derive_seed, mixed_precision


def pixel_cache(views: Views) -> RowCache:
    size = views.stored_size
    return RowCache(f"pixels/{size}", size, (size, size, 3), np.uint8, lambda pixels: pixels)


def feature_cache(backbone: Backbone, device: torch.device, bf16: bool, strong_view: int | None = None) -> RowCache:
    """Of each image's centre crop, or of its strong view with this number, which follows from its pixels alone."""

    def view(pixels: np.ndarray) -> Tensor:
        if strong_view is None:
            return backbone.views.centre(torch.from_numpy(pixels).to(device))
        seeds = [derive_seed(zlib.crc32(image.data), strong_view) for image in pixels]
        return backbone.views.strong(torch.from_numpy(pixels), device, seeds)

    @torch.no_grad()
    def encode(pixels: np.ndarray) -> np.ndarray:
        images = view(pixels)
        with mixed_precision(bf16, device):
            features = backbone.module.to(device)(images).float().cpu().numpy()
        if not np.isfinite(features).all():
            raise InputError("the backbone returns NaN or infinite features for some of the images")
        return features

    name = f"features/{backbone.fingerprint[:24]}-{backbone.response[:8]}-{'bf16' if bf16 else 'fp32'}"
    name += "" if strong_view is None else f"-strong-{strong_view}"
    return RowCache(name, backbone.views.stored_size, (backbone.dim,), np.float32, encode)
