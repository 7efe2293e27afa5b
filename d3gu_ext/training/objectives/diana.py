"""DiaNA's customised objective (Huang et al., CVPR 2023)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from d3gu_ext.nn.entropy import mean_entropy, probabilities
from d3gu_ext.training.batches import Part
from d3gu_ext.training.model import Model
from d3gu_ext.training.objectives.contract import Batch
from d3gu_ext.training.objectives.d3gu import Supervised


class Diana(Supervised):
    """CE(labelled) + 0.1 CE(source) + 0.5 consistency + 0.1 entropy, with the weights as settings.

    Consistency is the cross-entropy of a strong view for the class predicted from a plain one, with no confidence
    mask. By default it takes the confident-consistent set, and the entropy the uncertain-consistent one.
    """

    def parts(self) -> dict[str, Part]:
        settings = self.settings
        return super().parts() | {
            "consistency": self._part(settings.consistency_sets if settings.consistency_weight else [], strong=True),
            "entropy": self._part(settings.entropy_sets if settings.entropy_weight else [], strong=False),
        }

    def loss(self, model: Model, batch: Batch, progress: float) -> Tensor:
        settings, terms = self.settings, []
        for name, weight in (("labelled", 1.0), ("source", settings.source_weight)):
            if name in batch:
                terms.append(weight * super().loss(model, {name: batch[name]}, progress))
        if part := batch.get("consistency"):
            predicted = model.classifier(part.features).argmax(1)
            terms.append(settings.consistency_weight * F.cross_entropy(model.classifier(part.strong), predicted))
        if part := batch.get("entropy"):
            terms.append(settings.entropy_weight * mean_entropy(probabilities(model.classifier(part.features))))
        return torch.stack(terms).sum()

    def _part(self, categories: Sequence[str], strong: bool) -> Part:
        sets = [self.data.sets[name] for name in categories if name in self.data.sets]
        return Part(sets, self.settings.target_batch, strong=strong)
