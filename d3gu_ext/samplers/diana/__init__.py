"""DiaNA (Huang et al., CVPR 2023): divide the pool into four categories, label one and learn from the others."""

from d3gu_ext.samplers.diana.diagnostics import ConsistencyRate, Diagnostics, diagnose
from d3gu_ext.samplers.diana.division import divide
from d3gu_ext.samplers.diana.picks import diana, training_sets

__all__ = ["ConsistencyRate", "Diagnostics", "diagnose", "diana", "divide", "training_sets"]
