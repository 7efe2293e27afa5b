"""What a run keeps for its report beside the accuracies, so that the page needs neither the model nor the images."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

_MOST_CONFUSIONS = 10


class Confusion(BaseModel):
    label: str
    predicted: str
    images: int
    of: int  # scored images with that label


class DomainDistances(BaseModel):
    """The mean distance between two domains' features, over the mean distance within the source."""

    mean: float  # over the pairs
    pairs: dict[str, dict[str, float]]  # from each domain to those before it, the source first


class Spots(BaseModel):
    """Images in the plane of the pool's first two principal components."""

    x: list[float]
    y: list[float]
    domain: list[int]  # among the map's domains
    entropy: list[float]  # of the prediction, from 0 (certain) to 1 (uniform)


class PoolMap(BaseModel):
    images: int  # in the whole pool
    domains: list[str]
    explained: float  # the share of the variance that lies in the plane, in percent
    sample: Spots
    picks: Spots


class Overview(BaseModel):
    """A round as the sampler saw it."""

    map: PoolMap | None = None  # None if the round picked nothing
    thumbnails: dict[str, str] = {}  # data URLs by the image's path


def most_confused(truth: np.ndarray, predictions: np.ndarray, classes: Sequence[str]) -> list[Confusion]:
    """The largest entries off the confusion matrix's diagonal, without holding that matrix."""
    wrong = truth != predictions
    cells, counts = np.unique(truth[wrong] * len(classes) + predictions[wrong], return_counts=True)
    largest = np.argsort(-counts, kind="stable")[:_MOST_CONFUSIONS]
    return [
        Confusion(label=classes[label], predicted=classes[predicted], images=images, of=(truth == label).sum())
        for label, predicted, images in zip(*np.divmod(cells[largest], len(classes)), counts[largest], strict=True)
    ]
