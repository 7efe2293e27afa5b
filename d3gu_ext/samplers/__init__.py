"""A pool in, a selection out."""

from d3gu_ext.samplers.contract import CATEGORIES, Division, Labelled, Pool, Sampler, Selection, highest
from d3gu_ext.samplers.diana import Diagnostics, diagnose
from d3gu_ext.samplers.methods import SAMPLERS
from d3gu_ext.samplers.selection import SamplerError, select
from d3gu_ext.samplers.utility import feature_gradients, gradient_utility

__all__ = [
    "CATEGORIES",
    "SAMPLERS",
    "Diagnostics",
    "Division",
    "Labelled",
    "Pool",
    "Sampler",
    "SamplerError",
    "Selection",
    "diagnose",
    "feature_gradients",
    "gradient_utility",
    "highest",
    "select",
]
