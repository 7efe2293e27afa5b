"""The table of our samplers, with what each needs and takes."""

from typing import Literal, NamedTuple

from d3gu_ext.samplers import badge, clusters, coreset, diana, gu, lamda, las, ranking, sdm
from d3gu_ext.samplers.contract import Sampler


class Method(NamedTuple):
    sampler: Sampler
    heads: Literal["none", "classifier", "both"]
    options: tuple[str, ...] = ()  # those of `select` that only some methods use
    streams: bool = False  # whether it can do without the whole pool on the device


_CLUSTERING = ("weights", "n_init", "subsample")
_DOMAIN_LOSS = ("loss", "alpha", "source_side")

METHODS = {
    "random": Method(ranking.random, "none", streams=True),
    "entropy": Method(ranking.entropy, "classifier", streams=True),
    "margin": Method(ranking.margin, "classifier", streams=True),
    "coreset": Method(coreset.coreset, "none", ("labelled",)),
    "badge": Method(badge.badge, "classifier"),
    "aada": Method(ranking.aada, "both", _DOMAIN_LOSS, streams=True),
    "sdm": Method(sdm.sdm, "classifier"),
    "lamda": Method(lamda.lamda, "none", ("labelled", "free_prototypes")),
    "las": Method(las.las, "classifier", ("neighbours",)),
    "diana": Method(diana.diana, "classifier", ("tau", "top_k")),
    "clue": Method(clusters.clue, "classifier", (*_CLUSTERING, "temperature"), streams=True),
    "kmeans": Method(clusters.kmeans, "none", _CLUSTERING, streams=True),
    "gu-cls": Method(gu.gu_cls, "classifier", streams=True),
    "gu": Method(gu.gu, "both", _DOMAIN_LOSS, streams=True),
    "gu-kmeans": Method(gu.gu_kmeans, "both", (*_CLUSTERING, *_DOMAIN_LOSS, "beta"), streams=True),
}
SAMPLERS = {name: method.sampler for name, method in METHODS.items()}
WITHOUT_HEADS = [name for name, method in METHODS.items() if method.heads == "none"]


def methods_with(option: str) -> list[str]:
    return [name for name, method in METHODS.items() if option in method.options]
