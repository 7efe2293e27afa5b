"""The stage loop (train, pick, get labels), the run folder, and the experiments made of them."""

from d3gu_ext.runs.experiments import experiment

__all__ = ["experiment"]
