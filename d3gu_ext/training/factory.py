"""Building a recipe's model and inputs."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import nn

from d3gu_ext.data import ranks
from d3gu_ext.data.dataset import Dataset
from d3gu_ext.data.progress import Progress
from d3gu_ext.training.backbones import MODULE, Backbone
from d3gu_ext.training.caches import feature_cache, pixel_cache
from d3gu_ext.training.compilation import compiled, wants_compiling
from d3gu_ext.training.devices import derive_seed, seeded, uses_bf16
from d3gu_ext.training.inputs import Features, Images
from d3gu_ext.training.learner import Learner
from d3gu_ext.training.model import Model, Standardise
from d3gu_ext.training.settings import Settings


class LearnerFactory:
    """Knows which cache a recipe needs, so that the caller can look into it before `build` does the long work."""

    def __init__(self, backbone: Backbone, settings: Settings, device: torch.device, cpu_bf16: bool = False) -> None:
        self._backbone, self._settings, self.device = backbone, settings, device
        self._frozen = settings.recipe == "frozen"
        self._bf16 = all(ranks.gathered(uses_bf16(settings.precision, device, on_cpu=cpu_bf16 and self._frozen)))
        self.cache = feature_cache(backbone, device, self._bf16) if self._frozen else pixel_cache(backbone.views)

    def build(self, dataset: Dataset, hashes: Sequence[bytes], progress: Progress) -> Learner:
        """An untrained model, and the inputs for every row of `dataset`."""
        backbone, settings, device = self._backbone, self._settings, self.device
        positions = self.cache.fill(dataset.paths(), hashes, progress, "Encoding" if self._frozen else "Decoding")
        if self._frozen:
            features = self.cache.read(positions)
            model = self._model(Standardise(features[[sample.train for sample in dataset.samples]]), dataset)
            encode_strong = partial(self._encode_strong, dataset, hashes, progress)
            inputs = Features(torch.from_numpy(features).to(device), encode_strong)
            batch_size = 512 if device.type == "cpu" else 4096  # to stay in its cache, or to keep a GPU busy
            return Learner(model, inputs, device, batch_size=batch_size, progress=progress)

        model = self._model(backbone.module, dataset)
        if device.type != "mps" and not settings.backbone.startswith(MODULE):  # a user's own may `view` its maps
            nn.utils.convert_conv2d_weight_memory_format(model, torch.channels_last)
        images = Images(self.cache, positions, backbone.views, settings.min_crop_area, settings.flip, device)
        batch_size = 2 * settings.source_batch  # needs less memory than a training step
        faster = compiled(model.backbone, progress) if wants_compiling(settings, device, self._bf16) else None
        return Learner(model, images, device, self._bf16, batch_size, progress, compiled_backbone=faster)

    def _model(self, trunk: nn.Module, dataset: Dataset) -> Model:
        with seeded(derive_seed(self._settings.seed, "heads")):
            model = Model(trunk, self._backbone.dim, len(dataset.classes), len(dataset.targets), self._settings)
        return model.to(self.device)

    def _encode_strong(
        self, dataset: Dataset, hashes: Sequence[bytes], progress: Progress, rows: np.ndarray
    ) -> np.ndarray:
        """The features [len(rows), views, dim] of a few strong views of each row, which are cached too."""
        paths, hashes = [dataset.root / dataset.samples[row].name for row in rows], [hashes[row] for row in rows]
        views = range(self._settings.strong_views)
        caches = [feature_cache(self._backbone, self.device, self._bf16, view) for view in views]
        quietly = progress.bars_only()
        return np.stack([cache.read(cache.fill(paths, hashes, quietly, "Strong views")) for cache in caches], axis=1)
