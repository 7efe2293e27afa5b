"""The targets' hidden labels, which an experiment reads only to answer picks and to score predictions."""

from collections.abc import Collection, Sequence
from statistics import fmean

import numpy as np

from d3gu_ext.data.dataset import Dataset
from d3gu_ext.report.results import DomainResult, StageResult


class Oracle:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._truth = np.array([sample.label for sample in dataset.samples])

    def answer(self, rows: Sequence[int]) -> list[int]:
        return self._truth[rows].tolist()

    def score(self, predictions: np.ndarray, labelled: Collection[int], picks: Sequence[int]) -> StageResult:
        """A stage's result from the class predicted for each row, the targets' labelled rows and the newest of them."""
        dataset, domains = self._dataset, {}
        for target in dataset.targets:
            rows = dataset.test_rows(target)
            right = predictions[rows] == self._truth[rows]
            unpicked = right[~np.isin(rows, list(labelled))]
            domains[dataset.domains[target]] = DomainResult(
                accuracy=100 * float(right.mean()),
                accuracy_unpicked=100 * float(unpicked.mean()) if len(unpicked) else None,
                picked=sum(dataset.samples[row].domain == target for row in picks),
            )
        known = [domain.accuracy_unpicked for domain in domains.values() if domain.accuracy_unpicked is not None]
        return StageResult(
            labels=len(labelled),
            accuracy=fmean(domain.accuracy for domain in domains.values()),
            accuracy_unpicked=fmean(known) if known else None,
            picks=[dataset.samples[row].name for row in picks],
            domains=domains,
        )
