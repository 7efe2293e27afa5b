"""A pool in, a selection out."""

from d3gu_ext.samplers.contract import Pool, Sampler, Selection, highest
from d3gu_ext.samplers.selection import SAMPLERS, SamplerError, select
from d3gu_ext.samplers.utility import feature_gradients, gradient_utility

__all__ = [
    "SAMPLERS",
    "Pool",
    "Sampler",
    "SamplerError",
    "Selection",
    "feature_gradients",
    "gradient_utility",
    "highest",
    "select",
]
