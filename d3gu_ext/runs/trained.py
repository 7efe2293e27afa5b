"""The last stage's model, loaded from a run folder."""

from dataclasses import dataclass
from typing import Any

import torch

from d3gu_ext.data.errors import InputError
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.preparation import take_code
from d3gu_ext.training.backbones import Backbone, backbone_of, check_same_backbone
from d3gu_ext.training.devices import find_device, seeded, uses_bf16
from d3gu_ext.training.predictor import Predictor
from d3gu_ext.training.settings import parse_settings


@dataclass(frozen=True)
class TrainedModel:
    predictor: Predictor
    backbone: Backbone
    classes: list[str]
    device: torch.device
    bf16: bool  # whether a frozen backbone encodes in it, as it would for the run


def load_model(folder: RunFolder, options: dict[str, Any]) -> TrainedModel:
    if not (stages := folder.any_results().stages):
        raise InputError(f"{folder.path} has no model yet; run the command that started it again")
    manifest, (module, _) = folder.manifest(), take_code(options)
    settings = parse_settings(manifest.settings.model_dump() | options)
    device, weights = find_device(settings.device), folder.weights(len(stages) - 1)
    backbone = backbone_of(settings, module)
    check_same_backbone(manifest.backbone_hash, backbone.fingerprint)
    with seeded(0):  # new layers draw random numbers, which must not be the caller's
        predictor = Predictor(backbone, weights, settings)
    classes = manifest.classes[: len(weights["classifier.weight"])]
    bf16 = predictor.frozen and uses_bf16(settings.precision, device, on_cpu=manifest.cpu_bf16)
    return TrainedModel(predictor, backbone, classes, device, bf16)
