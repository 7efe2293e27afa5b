"""The loss that D³GU trains on."""

import torch
import torch.nn.functional as F
from torch import Tensor

from d3gu_ext.nn import domain_loss, margin_loss, reverse_gradient
from d3gu_ext.training.batches import Batch
from d3gu_ext.training.model import Model
from d3gu_ext.training.settings import Settings


def adversarial_loss(model: Model, features: Tensor, batch: Batch, settings: Settings, reversal: float) -> Tensor:
    """Cross-entropy plus the domain loss, whose gradient reaches `features` times `-reversal`.

    Once the targets have labels, these weigh as much as the source's: ½ CE(source) + ½ CE(labelled targets).
    They stay out of the domain loss, where they would count twice.
    """
    domains, source_labels, target_labels = (
        torch.from_numpy(values).to(features.device)
        for values in (batch.domains, batch.source_labels, batch.target_labels)
    )
    class_loss = margin_loss if settings.margin_loss else F.cross_entropy
    loss = class_loss(model.classifier(features[: len(source_labels)]), source_labels)
    if len(target_labels):
        loss = (loss + class_loss(model.classifier(features[len(domains) :]), target_labels)) / 2
    if model.discriminator is None:
        return loss
    logits = model.discriminator(reverse_gradient(features[: len(domains)], reversal))
    return loss + domain_loss(logits, domains, model.discriminator.loss, settings.alpha)
