"""Multi-target active domain adaptation: one classifier for many domains, and the few images worth labelling."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from d3gu_ext import nn
    from d3gu_ext.clustering import kmeans, nearest, weighted_means
    from d3gu_ext.clustering.estimator import KMeans
    from d3gu_ext.runs.comparisons import compare
    from d3gu_ext.runs.experiments import experiment
    from d3gu_ext.runs.reporting import write_report
    from d3gu_ext.runs.run import Run
    from d3gu_ext.samplers import feature_gradients, gradient_utility, select

__all__ = [
    "KMeans",
    "Run",
    "compare",
    "experiment",
    "feature_gradients",
    "gradient_utility",
    "kmeans",
    "nearest",
    "nn",
    "select",
    "weighted_means",
    "write_report",
]

# Names load on first use, so that `d3gu-run --help` loads no torch and `select` loads nothing but torch.
_LAYER_OF = {
    "KMeans": "clustering.estimator",
    "Run": "runs.run",
    "compare": "runs.comparisons",
    "experiment": "runs.experiments",
    "feature_gradients": "samplers",
    "gradient_utility": "samplers",
    "kmeans": "clustering",
    "nearest": "clustering",
    "select": "samplers",
    "weighted_means": "clustering",
    "write_report": "runs.reporting",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("d3gu_ext.nn")
    if name not in _LAYER_OF:
        raise AttributeError(f"module 'd3gu_ext' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"d3gu_ext.{_LAYER_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
