"""One pass of a model over the images, which serves both a stage's score and the next round's picks."""

import numpy as np
import torch
from torch import Tensor

from d3gu_ext.data.dataset import SOURCE, UNKNOWN, Dataset
from d3gu_ext.ops.numerics import chunks
from d3gu_ext.training.learner import Learner


class Outputs:
    """Of every row but the source's. `for_diana` adds those, and keeps the backbone's own features too."""

    @torch.no_grad()
    def __init__(self, learner: Learner, dataset: Dataset, known_classes: int, for_diana: bool) -> None:
        self.model, self._known_classes, self._samples = learner.model, known_classes, len(dataset.samples)
        self._rows = np.setdiff1d(np.arange(self._samples), [] if for_diana else dataset.train_rows(SOURCE))
        self._backbone_features = learner.backbone_features(self._rows) if for_diana else None
        if self._backbone_features is None:
            self._features = learner.features(self._rows)
        else:
            self._features = learner.features_from(self._backbone_features)

    def features(self, rows: np.ndarray) -> Tensor:
        return self._features[self._places(rows)]

    def backbone_features(self, rows: np.ndarray) -> Tensor | None:
        return None if self._backbone_features is None else self._backbone_features[self._places(rows)]

    @torch.no_grad()
    def logits(self, rows: np.ndarray) -> Tensor:
        """Without the classes that are newer than the last training."""
        return self.model.classifier(self.features(rows))[:, : self._known_classes]

    def predictions(self) -> np.ndarray:
        """The class of each row of the data set, or UNKNOWN."""
        predictions = np.full(self._samples, UNKNOWN)
        for part in chunks(len(self._rows), self._known_classes, self._features.device):
            predictions[self._rows[part]] = self.logits(self._rows[part]).argmax(dim=1).cpu().numpy()
        return predictions

    def _places(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self._rows.searchsorted(rows)).to(self._features.device)
