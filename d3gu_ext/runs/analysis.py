"""Measures a stage's features for the report while they are at hand, on samples of bounded size."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from d3gu_ext.data.dataset import SOURCE, Dataset
from d3gu_ext.report.analyses import DomainDistances, Overview, PoolMap, Spots
from d3gu_ext.report.thumbnails import some_of, thumbnails
from d3gu_ext.training.devices import seeded

_DISTANCE_ROWS = 9_000  # of all domains together, which leaves Office-31 whole
_DISTANCE_CHUNK = 256
_MAP_ROWS = 2_000

OfRows = Callable[[np.ndarray], Tensor]


def domain_distances(dataset: Dataset, source_features: OfRows, target_features: OfRows) -> DomainDistances | None:
    """The normalised distances of D³GU's supplement, on test features. None without a source to normalise by."""
    each = max(2, _DISTANCE_ROWS // len(dataset.domains))
    if len(source_rows := _sample(dataset.train_rows(SOURCE), each)) < 2:
        return None
    rows_of = dataset.test_rows if dataset.labelled else dataset.train_rows
    source = source_features(source_rows)
    features = [source, *(target_features(_sample(rows_of(target), each)) for target in dataset.targets)]
    features = [domain - source.mean(dim=0) for domain in features]  # cdist's products cancel far from the origin
    unit = _mean_distance(features[SOURCE], features[SOURCE]) * len(source) / (len(source) - 1)
    if not 0 < unit < math.inf:
        return None
    pairs = {
        dataset.domains[target]: {
            dataset.domains[other]: _mean_distance(features[target], features[other]) / unit for other in range(target)
        }
        for target in dataset.targets
    }
    return DomainDistances(mean=fmean(value for row in pairs.values() for value in row.values()), pairs=pairs)


def overview(dataset: Dataset, pool: np.ndarray, picks: Sequence[int], features: OfRows, logits: OfRows) -> Overview:
    """A sample of the pool and all the picks in the sample's first two principal components, and their thumbnails."""
    if not picks:
        return Overview()
    sample = _sample(pool, _MAP_ROWS)
    points = features(sample).cpu().double()
    centre = points.mean(dim=0)
    points = points - centre
    with seeded(0):  # an exact decomposition of 2,048 features would take seconds
        _, lengths, directions = torch.svd_lowrank(points, q=min(16, *points.shape), niter=10)
    plane = torch.nn.functional.pad(directions, (0, 1))[:, :2]  # a single feature or image still has a second axis
    # A component's sign is arbitrary. Its skew changes little from round to round, so the map seldom flips.
    plane = plane * torch.where((points @ plane).pow(3).sum(dim=0) < 0, -1, 1)

    def spots(rows: np.ndarray) -> Spots:
        x, y = ((features(rows).cpu().double() - centre) @ plane).T
        probabilities = logits(rows).softmax(dim=1).cpu()
        entropy = torch.special.entr(probabilities).sum(dim=1) / math.log(probabilities.shape[1])
        domains = [dataset.samples[row].domain - 1 for row in rows]
        return Spots(x=_rounded(x), y=_rounded(y), domain=domains, entropy=_rounded(entropy))

    pool_map = PoolMap(
        images=len(pool),
        domains=dataset.domains[SOURCE + 1 :],
        explained=100 * float((lengths[:2].square().sum() / points.square().sum()).nan_to_num()),
        sample=spots(sample),
        picks=spots(np.array(picks)),
    )
    return Overview(
        map=pool_map, thumbnails=thumbnails(dataset.root, [dataset.samples[row].name for row in some_of(picks)])
    )


def _sample(rows: np.ndarray, most: int) -> np.ndarray:
    """The same rows in every stage and run, so that their figures differ by the model alone."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def _mean_distance(a: Tensor, b: Tensor) -> float:
    sums = torch.stack([torch.cdist(chunk, b).sum() for chunk in a.split(_DISTANCE_CHUNK)])
    return float(sums.sum()) / (len(a) * len(b))


def _rounded(values: Tensor) -> list[float]:
    return [float(f"{value:.4g}") for value in values.tolist()]
