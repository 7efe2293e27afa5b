"""The network of D³GU: backbone, bottleneck, classifier and discriminator."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from d3gu_ext.nn import CosineClassifier, Discriminator
from d3gu_ext.nn.discriminator import xavier_linear
from d3gu_ext.ops.numerics import chunks
from d3gu_ext.training.settings import Settings


class Model(nn.Module):
    """Calling it gives the features z [B, bottleneck] that the two heads and the samplers take."""

    def __init__(self, backbone: nn.Module, dim: int, classes: int, targets: int, settings: Settings) -> None:
        super().__init__()
        self.dim, self.width = dim, settings.bottleneck or dim  # of the backbone's features, and of z
        self.backbone = backbone
        self.bottleneck = xavier_linear(dim, self.width) if settings.bottleneck else nn.Identity()
        self.activation: nn.Module = nn.Identity()
        self.classifier: nn.Module = xavier_linear(self.width, classes)
        if settings.cosine_head:  # LAMDA's
            self.activation = nn.Sequential(nn.BatchNorm1d(self.width), nn.ReLU())
            self.classifier = CosineClassifier(self.width, classes)
        elif settings.objective == "mme":
            self.classifier = CosineClassifier(self.width, classes, temperature=0.05)
        self.discriminator = (
            None if settings.loss == "none" else Discriminator(self.width, targets, settings.loss, settings.hidden)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.activation(self.bottleneck(self.backbone(inputs)))

    def inherit(self, weights: dict[str, Tensor], their_targets: Sequence[str], targets: Sequence[str]) -> None:
        """Takes the weights of a model that may have had fewer classes, other targets, or a discriminator too.

        Each class and target that it had keeps its outputs, and a new one stays as it was initialised.
        """
        own, weights = self.state_dict(), dict(weights)
        for name, theirs in weights.items():
            if name.startswith("classifier."):
                weights[name] = torch.cat([theirs, own[name][len(theirs) :].cpu()])
        if self.discriminator is not None and self.discriminator.loss != "binary":
            for kind in ("weight", "bias"):
                name = f"discriminator.{len(self.discriminator) - 1}.{kind}"
                shared, theirs = weights[name][: -len(their_targets)], weights[name][-len(their_targets) :]
                outputs = dict(zip(targets, own[name][-len(targets) :].cpu(), strict=True))
                outputs |= zip(their_targets, theirs, strict=True)
                weights[name] = torch.cat([shared, torch.stack([outputs[target] for target in targets])])
        self.load_state_dict({name: weights[name] for name in own})


class Standardise(nn.Module):
    """Stands in for a frozen backbone, whose features are already computed.

    It centres them and gives them a mean length of 16, so that one learning rate suits every backbone.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, features: np.ndarray) -> None:
        super().__init__()
        mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        parts = (features[rows] - mean for rows in chunks(len(features), len(mean), torch.device("cpu")))
        length = float(np.concatenate([np.linalg.norm(part, axis=1) for part in parts]).mean())
        self.register_buffer("mean", torch.from_numpy(mean))
        self.register_buffer("scale", torch.tensor(16 / length if length else 1.0))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean).mul_(self.scale)
