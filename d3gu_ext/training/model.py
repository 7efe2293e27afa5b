"""The network of D³GU: backbone, bottleneck, classifier and discriminator."""

import numpy as np
import torch
from torch import Tensor, nn

from d3gu_ext.nn import CosineClassifier, Discriminator
from d3gu_ext.nn.discriminator import xavier_linear
from d3gu_ext.training.settings import Settings


class Model(nn.Module):
    """Calling it gives the features z [B, bottleneck] that the two heads and the samplers take."""

    def __init__(self, backbone: nn.Module, dim: int, classes: int, targets: int, settings: Settings) -> None:
        super().__init__()
        self.backbone = backbone
        self.bottleneck = xavier_linear(dim, settings.bottleneck)
        self.activation: nn.Module = nn.Identity()
        self.classifier: nn.Module = xavier_linear(settings.bottleneck, classes)
        if settings.cosine_head:  # LAMDA's
            self.activation = nn.Sequential(nn.BatchNorm1d(settings.bottleneck), nn.ReLU())
            self.classifier = CosineClassifier(settings.bottleneck, classes)
        self.discriminator = (
            None
            if settings.loss == "none"
            else Discriminator(settings.bottleneck, targets, settings.loss, settings.hidden)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.activation(self.bottleneck(self.backbone(inputs)))


class Standardise(nn.Module):
    """Stands in for a frozen backbone, whose features are already computed.

    It centres them and gives them a mean length of 16, so that one learning rate suits every backbone.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, features: np.ndarray) -> None:
        super().__init__()
        mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        length = float(np.linalg.norm(features - mean, axis=1).mean())
        self.register_buffer("mean", torch.from_numpy(mean))
        self.register_buffer("scale", torch.tensor(16 / length if length else 1.0))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale
