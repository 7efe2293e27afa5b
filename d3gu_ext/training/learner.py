"""A model together with its inputs. Here alone does it matter whether the backbone is frozen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from d3gu_ext.data.dataset import Dataset
from d3gu_ext.data.errors import DivergenceError
from d3gu_ext.data.progress import Progress
from d3gu_ext.training.backbones import Backbone
from d3gu_ext.training.caches import feature_cache, pixel_cache
from d3gu_ext.training.devices import derive_seed, mixed_precision, seeded, uses_bf16
from d3gu_ext.training.inputs import Features, Images, Inputs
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
        starts = range(0, len(rows), self.batch_size)
        batches = self.inputs.for_testing(rows[start : start + self.batch_size] for start in starts)
        with self.progress.bar("Predicting", len(rows)) as advance:
            for start, inputs in zip(starts, batches, strict=True):
                with mixed_precision(self.bf16, self.device):
                    features[start : start + self.batch_size] = network(inputs)
                advance(len(inputs))
        require_finite([features], "the features")
        return features

    def weights(self, classes: int | None = None) -> dict[str, Tensor]:
        """The model's state, provided that it is worth saving; if given, for only the first `classes`."""
        require_finite(self.model.parameters(), "the weights")
        state = self.model.state_dict()
        return {name: tensor[:classes] if name.startswith("classifier.") else tensor for name, tensor in state.items()}


class LearnerFactory:
    """Knows which cache a recipe needs, so that the caller can look into it before `build` does the long work."""

    def __init__(self, backbone: Backbone, settings: Settings, device: torch.device) -> None:
        self._backbone, self._settings, self.device = backbone, settings, device
        self._frozen, self._bf16 = settings.recipe == "frozen", uses_bf16(settings.precision, device)
        self.cache = feature_cache(backbone, device, self._bf16) if self._frozen else pixel_cache(backbone.views)

    def build(self, dataset: Dataset, hashes: Sequence[bytes], progress: Progress) -> Learner:
        """An untrained model, and the inputs for every row of `dataset`."""
        backbone, settings, device = self._backbone, self._settings, self.device
        positions = self.cache.fill(dataset.paths(), hashes, progress, "Encoding" if self._frozen else "Decoding")
        inputs: Inputs
        trunk: nn.Module
        if self._frozen:
            features = self.cache.read(positions)
            trunk = Standardise(features[[sample.train for sample in dataset.samples]])
            inputs = Features(
                torch.from_numpy(features).to(device), partial(self._encode_strong, dataset, hashes, progress)
            )
        else:
            trunk = backbone.module
            inputs = Images(self.cache, positions, backbone.views, settings.min_crop_area, settings.flip, device)
        with seeded(derive_seed(settings.seed, "heads")):
            model = Model(trunk, backbone.dim, len(dataset.classes), len(dataset.targets), settings)
        batch_size = 2 * settings.source_batch  # needs less memory than a training step
        return Learner(model.to(device), inputs, device, self._bf16 and not self._frozen, batch_size, progress)

    def _encode_strong(
        self, dataset: Dataset, hashes: Sequence[bytes], progress: Progress, rows: np.ndarray
    ) -> np.ndarray:
        """The features [len(rows), views, dim] of a few strong views of each row, which are cached too."""
        paths, hashes = [dataset.root / dataset.samples[row].name for row in rows], [hashes[row] for row in rows]
        views = range(self._settings.strong_views)
        caches = [feature_cache(self._backbone, self.device, self._bf16, view) for view in views]
        quietly = progress.bars_only()
        return np.stack([cache.read(cache.fill(paths, hashes, quietly, "Strong views")) for cache in caches], axis=1)


def require_finite(tensors: Iterable[Tensor], what: str) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise DivergenceError(f"{what} became NaN or infinite")
