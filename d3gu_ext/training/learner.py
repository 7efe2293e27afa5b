"""A model together with its inputs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from d3gu_ext.data import ranks
from d3gu_ext.data.errors import DivergenceError
from d3gu_ext.data.progress import Progress
from d3gu_ext.training.devices import mixed_precision
from d3gu_ext.training.graph import Graph
from d3gu_ext.training.inputs import Inputs
from d3gu_ext.training.model import Model, Standardise
from d3gu_ext.training.parallel import own_places, whole_batch


@dataclass(frozen=True)
class Learner:
    model: Model
    inputs: Inputs
    device: torch.device
    bf16: bool = False
    batch_size: int = 128  # of a pass that does not train
    progress: Progress = field(default_factory=lambda: Progress(quiet=True))
    compiled_backbone: Callable[[Tensor], Tensor] | None = None
    graphs: dict[bytes, Graph] = field(default_factory=dict)  # of a frozen backbone's features, by their rows

    def training_features(self, inputs: Tensor, size: int) -> Tensor:
        """The features [size, bottleneck] of a whole batch, from the inputs of this rank's share."""
        model = self.model
        if model.training != (size > 1):  # BatchNorm cannot take the statistics of a single row
            model.train(size > 1)
        own = model.bottleneck((self.compiled_backbone or model.backbone)(inputs))
        return model.activation(whole_batch(own, size))

    def features(self, rows: np.ndarray) -> Tensor:
        """The features [len(rows), bottleneck] in eval mode, under the test transform."""
        return self._pass(self.model, rows, self.model.width)

    def backbone_features(self, rows: np.ndarray) -> Tensor:
        """Likewise the backbone's own [len(rows), dim]. A frozen one's are not standardised."""
        return self._pass(nn.Identity() if self.frozen else self.model.backbone, rows, self.model.dim)

    def features_from(self, backbone_features: Tensor) -> Tensor:
        """`features` of the rows that have these `backbone_features`, with no second pass."""
        model = self.model.eval()
        with torch.no_grad(), mixed_precision(self.bf16, self.device):
            pooled = model.backbone(backbone_features) if self.frozen else backbone_features
            return model.activation(model.bottleneck(pooled)).float()

    @property
    def frozen(self) -> bool:
        return isinstance(self.model.backbone, Standardise)

    @torch.no_grad()
    def _pass(self, network: nn.Module, rows: np.ndarray, width: int) -> Tensor:
        self.model.eval()
        features = torch.empty(len(rows), width, device=self.device)
        stride = self.batch_size * ranks.count()
        batches = {start: rows[start : start + stride] for start in range(0, len(rows), stride)}
        shares = self.inputs.for_testing(batch[own_places(len(batch))] for batch in batches.values())
        with self.progress.bar("Predicting", len(rows)) as advance:
            for (start, batch), inputs in zip(batches.items(), shares, strict=True):
                with mixed_precision(self.bf16, self.device):
                    features[start : start + stride] = whole_batch(network(inputs), len(batch))
                advance(len(batch))
        _require_finite([features], "the features")
        return features

    def weights(self, classes: int | None = None) -> dict[str, Tensor]:
        """The model's state, provided that it is worth saving; if given, for only the first `classes`."""
        state = self.model.state_dict()
        statistics = [tensor for name, tensor in state.items() if ".running_" in name]
        _require_finite([*self.model.parameters(), *statistics], "the weights")
        return {name: tensor[:classes] if name.startswith("classifier.") else tensor for name, tensor in state.items()}


def _require_finite(tensors: Iterable[Tensor], what: str) -> None:
    if not all(tensor.sum().isfinite() for tensor in tensors):  # a sum needs no scratch
        raise DivergenceError(f"{what} became NaN or infinite")
