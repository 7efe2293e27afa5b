"""The two terms that D³GU trains on."""

import torch
import torch.nn.functional as F
from torch import Tensor

from d3gu_ext.nn import domain_loss, margin_loss, reversal_strength, reverse_gradient
from d3gu_ext.training.batches import Part, labelled_part, source_part, unlabelled_part
from d3gu_ext.training.model import Model
from d3gu_ext.training.objectives.contract import Batch, Objective


class Supervised(Objective):
    """Cross-entropy. Once the targets have labels, these weigh as much as the source's: ½ CE + ½ CE."""

    def parts(self) -> dict[str, Part]:
        return {"source": source_part(self.data, self.settings), "labelled": labelled_part(self.data, self.settings)}

    def loss(self, model: Model, batch: Batch, progress: float) -> Tensor:
        class_loss = margin_loss if self.settings.margin_loss else F.cross_entropy
        parts = [batch[name] for name in ("source", "labelled") if name in batch]
        return torch.stack([class_loss(model.classifier(part.features), part.labels) for part in parts]).mean()


class Alignment(Objective):
    """The domain loss, whose gradient reaches the features reversed.

    The batches of labelled targets stay out of it, since their images would count twice.
    """

    def parts(self) -> dict[str, Part]:
        return {
            "source": source_part(self.data, self.settings),
            "unlabelled": unlabelled_part(self.data, self.settings),
        }

    def loss(self, model: Model, batch: Batch, progress: float) -> Tensor:
        assert model.discriminator is not None
        parts = [batch[name] for name in ("source", "unlabelled") if name in batch]
        features, domains = torch.cat([part.features for part in parts]), torch.cat([part.domains for part in parts])
        logits = model.discriminator(reverse_gradient(features, 1.0 if self.stage else reversal_strength(progress)))
        return domain_loss(logits, domains, model.discriminator.loss, self.settings.alpha)
