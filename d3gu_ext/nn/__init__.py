"""The parts of domain-adversarial training: gradient reversal, the heads and their losses."""

from d3gu_ext.nn.classifiers import CosineClassifier, margin_loss
from d3gu_ext.nn.discriminator import Discriminator
from d3gu_ext.nn.losses import DOMAIN_LOSSES, DomainLoss, domain_loss
from d3gu_ext.nn.reversal import reversal_strength, reverse_gradient

__all__ = [
    "DOMAIN_LOSSES",
    "CosineClassifier",
    "Discriminator",
    "DomainLoss",
    "domain_loss",
    "margin_loss",
    "reversal_strength",
    "reverse_gradient",
]
