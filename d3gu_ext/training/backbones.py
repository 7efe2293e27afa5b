"""The network that turns an image into features: from timm, from a file, the caller's own, or our small one."""

import copy
import difflib
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from d3gu_ext.data.errors import InputError
from d3gu_ext.data.views import Views

SMALL_CNN = "small-cnn"
_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Backbone:
    module: nn.Module  # images [B, 3, size, size] to features [B, dim]; ours to change
    dim: int
    views: Views
    fingerprint: str  # of its structure, weights and preprocessing


def load_backbone(backbone: str | nn.Module, image_size: int) -> Backbone:
    """A backbone on the CPU, in eval mode. A module is copied, so the caller's stays as it is."""
    if isinstance(backbone, nn.Module):
        module = copy.deepcopy(backbone).to("cpu", torch.float32)
        structure = re.sub(r" at 0x\w+", "", repr(module))
    else:
        module = small_cnn() if backbone == SMALL_CNN else _from_timm(backbone, image_size)
        structure = Path(backbone).name
    config = getattr(module, "pretrained_cfg", {})
    views = Views(image_size, tuple(config.get("mean", _IMAGENET_MEAN)), tuple(config.get("std", _IMAGENET_STD)))
    fingerprint = hashlib.sha256(f"{structure} {views.size} {views.mean} {views.std}".encode())
    for tensor in module.state_dict().values():
        fingerprint.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
    return Backbone(module.eval(), _feature_count(module, image_size), views, fingerprint.hexdigest())


def small_cnn() -> nn.Module:
    """An untrained network for images of about 16 to 32 pixels, which a CPU trains in seconds."""

    def halving(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(*halving(3, 32), *halving(32, 64), nn.AdaptiveAvgPool2d(4), nn.Flatten())


def _from_timm(name: str, image_size: int) -> nn.Module:
    import timm  # takes a second or two, which the other backbones are spared

    overlay: dict[str, object] = {"input_size": (3, image_size, image_size)}
    architecture, path = name, Path(name).expanduser()
    if path.suffix in _WEIGHT_SUFFIXES:
        if not path.is_file():
            raise InputError(f"the backbone's weights file {path} does not exist")
        architecture, overlay["file"] = path.stem, str(path)
        if not timm.is_model(architecture):
            raise InputError(f"name the weights file {path} after its timm architecture, such as resnet50{path.suffix}")
    elif ":" not in name and not timm.is_model(name):  # timm also takes hf-hub:OWNER/NAME and local-dir:FOLDER
        close = difflib.get_close_matches(name, timm.list_models(pretrained=True))
        hint = f"; did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"backbone {name!r} is neither a timm model nor a weights file{hint}")
    try:
        return timm.create_model(architecture, pretrained=True, num_classes=0, pretrained_cfg_overlay=overlay)
    except Exception as error:  # from timm, the hub's client, safetensors or pickle
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"cannot load the backbone {name}: {reason}") from error


@torch.no_grad()
def _feature_count(module: nn.Module, image_size: int) -> int:
    images = torch.zeros(1, 3, image_size, image_size)
    try:
        features = module(images)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"the backbone fails on images of shape {list(images.shape)}: {error}") from error
    if not isinstance(features, torch.Tensor) or features.ndim != 2:
        got = list(features.shape) if isinstance(features, torch.Tensor) else type(features).__name__
        raise InputError(f"the backbone must return features of shape [images, features], got {got} for one image")
    if not features.isfinite().all():
        raise InputError("the backbone returns NaN or infinite features")
    return features.shape[1]
