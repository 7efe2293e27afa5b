"""SHOT's information maximisation (Liang et al., ICML 2020), for source-free adaptation."""

from collections.abc import Iterable

from torch import Tensor, nn

from d3gu_ext.nn.entropy import mean_entropy, probabilities
from d3gu_ext.training.batches import Part, labelled_part, unlabelled_part
from d3gu_ext.training.model import Model
from d3gu_ext.training.objectives.contract import Batch
from d3gu_ext.training.objectives.d3gu import Supervised


class InformationMaximisation(Supervised):
    """CE(labelled) + `shot_weight` × (the predictions' mean entropy − the entropy of their mean).

    The classifier stays as the source left it, and no source image is read. SHOT's pseudo-labels are left out.
    """

    def parts(self) -> dict[str, Part]:
        data, settings = self.data, self.settings
        return {"unlabelled": unlabelled_part(data, settings), "labelled": labelled_part(data, settings)}

    def fixed(self, model: Model) -> Iterable[nn.Parameter]:
        return model.classifier.parameters()

    def loss(self, model: Model, batch: Batch, progress: float) -> Tensor:
        p = probabilities(model.classifier(batch["unlabelled"].features))
        loss = self.settings.shot_weight * (mean_entropy(p) - mean_entropy(p.mean(0)))
        return loss + super().loss(model, {"labelled": batch["labelled"]}, progress) if "labelled" in batch else loss
