"""The network that turns an image into features: from timm, from a file, the caller's own, or our small one."""

import copy
import difflib
import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from d3gu_ext.data.errors import InputError, some
from d3gu_ext.data.views import Views
from d3gu_ext.training.devices import derive_seed, seeded
from d3gu_ext.training.settings import Settings

SMALL_CNN = "small-cnn"
MODULE = "module "  # in the settings, with its class's name, stands for the caller's own
_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Backbone:
    module: nn.Module  # images [B, 3, size, size] to features [B, dim]; ours to change
    dim: int
    views: Views
    fingerprint: str  # of its structure, weights and preprocessing
    response: str  # a digest of its rounded output for one image, which notices a change to its code alone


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
    features = _trial_features(module.eval(), image_size)
    response = hashlib.sha256(" ".join(f"{part.norm():.2e}" for part in features.chunk(3)).encode())
    return Backbone(module, len(features), views, fingerprint.hexdigest(), response.hexdigest())


def backbone_of(settings: Settings, module: nn.Module | None = None) -> Backbone:
    """A run's backbone: the caller's `module`, or the one that the settings name. An untrained one follows the seed."""
    if module is None and settings.backbone.startswith(MODULE):
        raise InputError(f"the backbone is your own {settings.backbone}; pass it as backbone= in Python")
    with seeded(derive_seed(settings.seed, "backbone")):
        return load_backbone(settings.backbone if module is None else module, settings.image_size)


def check_same_backbone(expected: str, fingerprint: str) -> None:
    if fingerprint != expected:
        raise InputError("the backbone is not the one that the run started with: its name or its weights differ")


def small_cnn() -> nn.Module:
    """An untrained network for images of about 16 to 32 pixels, which a CPU trains in seconds."""

    def halving(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(*halving(3, 32), *halving(32, 64), nn.AdaptiveAvgPool2d(4), nn.Flatten())


def _from_timm(name: str, image_size: int) -> nn.Module:
    import timm  # takes a second or two, which the other backbones are spared

    def create(architecture: str, **overlay: object) -> nn.Module:
        overlay["input_size"] = (3, image_size, image_size)
        try:
            return timm.create_model(architecture, pretrained=True, num_classes=0, pretrained_cfg_overlay=overlay)
        except Exception as error:  # from timm, the hub's client, safetensors or pickle
            reason = " ".join(str(error).split())[:300]
            raise InputError(f"cannot load the backbone {name}: {reason}") from error

    path = Path(name).expanduser()
    if path.suffix not in _WEIGHT_SUFFIXES:
        if not timm.is_model(name):
            close = difflib.get_close_matches(name, timm.list_models(include_tags=True))
            hint = f"; did you mean {' or '.join(close)}?" if close else ""
            raise InputError(f"backbone {name!r} is neither a timm model nor a weights file{hint}")
        return create(name)
    if not path.is_file():
        raise InputError(f"the backbone's weights file {path} does not exist")
    architecture = _architecture_of(path)
    if not timm.is_model(architecture):
        raise InputError(f"name the weights file {path} after its timm architecture, such as resnet50{path.suffix}")
    # timm leaves the weights that a file lacks at random, without a word. Those differ between two loads.
    module, twin = (create(architecture, file=str(path), custom_load=False) for _ in range(2))
    if lacking := [
        key for key, weight in module.named_parameters() if (weight - twin.get_parameter(key)).abs().sum() > 0
    ]:
        raise InputError(f"{path} is not a whole {architecture}: it lacks {some(lacking, 3)}")
    return module


def _architecture_of(weights: Path) -> str:
    """The file's name, or for a download from timm's hub, what the `config.json` beside it says."""
    if weights.stem in ("model", "pytorch_model"):
        with suppress(OSError, ValueError, KeyError):
            config = json.loads(weights.with_name("config.json").read_bytes())
            return f"{config['architecture']}.{config['pretrained_cfg']['tag']}"
    return weights.stem


@torch.no_grad()
def _trial_features(module: nn.Module, image_size: int) -> torch.Tensor:
    images = torch.arange(3.0 * image_size**2).sqrt().sin().view(1, 3, image_size, image_size)
    try:
        features = module(images)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"the backbone fails on images of shape {list(images.shape)}: {error}") from error
    if not isinstance(features, torch.Tensor) or features.ndim != 2:
        got = list(features.shape) if isinstance(features, torch.Tensor) else type(features).__name__
        raise InputError(f"the backbone must return features of shape [images, features], got {got} for one image")
    if not features.isfinite().all():
        raise InputError("the backbone returns NaN or infinite features")
    return features[0]
