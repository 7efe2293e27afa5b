"""A model together with its inputs. Here alone does it matter whether the backbone is frozen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from d3gu_ext.data.dataset import Dataset
from d3gu_ext.data.errors import DivergenceError
from d3gu_ext.data.progress import Progress
from d3gu_ext.training.backbones import Backbone
from d3gu_ext.training.devices import derive_seed, mixed_precision, seeded, uses_bf16
from d3gu_ext.training.inputs import Features, Images, Inputs, feature_cache, pixel_cache
from d3gu_ext.training.model import Model, Standardise
from d3gu_ext.training.settings import Settings


@dataclass(frozen=True)
class Learner:
    model: Model
    inputs: Inputs
    device: torch.device
    bf16: bool = False
    batch_size: int = 128  # of a pass that does not train
    progress: Progress = field(default_factory=lambda: Progress(quiet=True))

    def features(self, rows: np.ndarray) -> Tensor:
        """The features [len(rows), bottleneck] in eval mode, under the test transform."""
        return self._pass(self.model, rows, self.model.width)

    def backbone_features(self, rows: np.ndarray) -> Tensor:
        """Likewise the backbone's own [len(rows), dim]. A frozen one's are not standardised."""
        network = nn.Identity() if isinstance(self.model.backbone, Standardise) else self.model.backbone
        return self._pass(network, rows, self.model.dim)

    @torch.no_grad()
    def _pass(self, network: nn.Module, rows: np.ndarray, width: int) -> Tensor:
        self.model.eval()
        features = torch.empty(len(rows), width, device=self.device)
        with self.progress.bar("Predicting", len(rows)) as advance:
            for start in range(0, len(rows), self.batch_size):
                inputs = self.inputs.for_testing(rows[start : start + self.batch_size])
                with mixed_precision(self.bf16, self.device):
                    features[start : start + self.batch_size] = network(inputs)
                advance(len(inputs))
        require_finite([features], "the features")
        return features

    def weights(self) -> dict[str, Tensor]:
        """The model's state, provided that it is worth saving."""
        require_finite(self.model.parameters(), "the weights")
        return self.model.state_dict()


class LearnerFactory:
    """Knows which cache a recipe needs, so that the caller can look into it before `build` does the long work."""

    def __init__(self, backbone: Backbone, settings: Settings, device: torch.device) -> None:
        self._backbone, self._settings, self.device = backbone, settings, device
        self._frozen, self._bf16 = settings.recipe == "frozen", uses_bf16(settings.precision, device)
        self.cache = feature_cache(backbone, device, self._bf16) if self._frozen else pixel_cache(backbone.views)

    def build(self, dataset: Dataset, hashes: Sequence[bytes], progress: Progress) -> Learner:
        """An untrained model, and the inputs for every row of `dataset`."""
        backbone, settings, device = self._backbone, self._settings, self.device
        rows, positions = self.cache.load(dataset.paths(), hashes, progress, "Encoding" if self._frozen else "Decoding")
        inputs: Inputs
        trunk: nn.Module
        if self._frozen:
            features = rows[positions]
            trunk = Standardise(features[[sample.train for sample in dataset.samples]])
            inputs = Features(torch.from_numpy(features).to(device))
        else:
            trunk = backbone.module
            inputs = Images(rows, positions, backbone.views, settings.min_crop_area, settings.flip, device)
        with seeded(derive_seed(settings.seed, "heads")):
            model = Model(trunk, backbone.dim, len(dataset.classes), len(dataset.targets), settings)
        batch_size = 2 * settings.source_batch  # needs less memory than a training step
        return Learner(model.to(device), inputs, device, self._bf16 and not self._frozen, batch_size, progress)


def require_finite(tensors: Iterable[Tensor], what: str) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise DivergenceError(f"{what} became NaN or infinite")
