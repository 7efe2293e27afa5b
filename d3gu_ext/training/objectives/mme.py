"""Minimax entropy (Saito et al., ICCV 2019), for semi-supervised adaptation."""

from torch import Tensor

from d3gu_ext.nn import reverse_gradient
from d3gu_ext.nn.entropy import mean_entropy, probabilities
from d3gu_ext.training.batches import Part, unlabelled_part
from d3gu_ext.training.model import Model
from d3gu_ext.training.objectives.contract import Batch
from d3gu_ext.training.objectives.d3gu import Supervised


class MinimaxEntropy(Supervised):
    """Cross-entropy, less `mme_weight` times the entropy of the targets' predictions.

    So the cosine classifier raises that entropy, while the features, whose gradient is reversed, lower it.
    """

    def parts(self) -> dict[str, Part]:
        return super().parts() | {"unlabelled": unlabelled_part(self.data, self.settings)}

    def loss(self, model: Model, batch: Batch, progress: float) -> Tensor:
        p = probabilities(model.classifier(reverse_gradient(batch["unlabelled"].features)))
        loss = -self.settings.mme_weight * mean_entropy(p)
        return loss + super().loss(model, batch, progress) if batch.keys() & {"source", "labelled"} else loss
