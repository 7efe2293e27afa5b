"""The parts of domain-adversarial training: gradient reversal, the discriminator and the domain losses."""

from d3gu_ext.nn.discriminator import Discriminator
from d3gu_ext.nn.losses import DOMAIN_LOSSES, DomainLoss, domain_loss
from d3gu_ext.nn.reversal import reversal_strength, reverse_gradient

__all__ = ["DOMAIN_LOSSES", "Discriminator", "DomainLoss", "domain_loss", "reversal_strength", "reverse_gradient"]
