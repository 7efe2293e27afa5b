"""Which images each step trains on."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from d3gu_ext.training.settings import Settings


@dataclass(frozen=True)
class TrainingSet:
    """All that training may know. Of the targets' labels it holds only those that were asked for."""

    domains: list[np.ndarray]  # the rows of the source, then of each target
    labels: Mapping[int, int]  # by row


@dataclass(frozen=True)
class Batch:
    """`rows` holds source images, then images of the targets with no label, then labelled ones of the targets."""

    rows: np.ndarray
    domains: np.ndarray  # of the first two parts
    source_labels: np.ndarray  # of the first part
    target_labels: np.ndarray  # of the last part


def batches(data: TrainingSet, settings: Settings, seed: int) -> Iterator[Batch]:
    """The batches of one stage, without end. Each part of each domain is shuffled and restarted on its own."""
    source, *targets = data.domains
    labelled = [rows[np.isin(rows, list(data.labels))] for rows in targets]
    seeds = iter(np.random.SeedSequence(seed).spawn(1 + 2 * len(targets)))
    by_domain = [_shuffled(source, settings.source_batch, next(seeds), drop_last=True)]
    if settings.loss != "none":  # only the domain loss has a use for images without a label
        by_domain += [_shuffled(rows, settings.target_batch, next(seeds), drop_last=True) for rows in targets]
    picked = [_shuffled(rows, settings.labelled_batch, next(seeds), drop_last=False) for rows in labelled if len(rows)]

    def labels_of(*parts: np.ndarray) -> np.ndarray:
        return np.array([data.labels[row] for row in itertools.chain(*parts)], dtype=np.int64)

    while True:
        parts, picked_parts = [next(part) for part in by_domain], [next(part) for part in picked]
        yield Batch(
            rows=np.concatenate([*parts, *picked_parts]),
            domains=np.repeat(np.arange(len(parts)), [len(part) for part in parts]),
            source_labels=labels_of(parts[0]),
            target_labels=labels_of(*picked_parts),
        )


def _shuffled(rows: np.ndarray, size: int, seed: np.random.SeedSequence, drop_last: bool) -> Iterator[np.ndarray]:
    """Endless passes over `rows`. If they are fewer than `size`, every batch holds them all."""
    random, size = np.random.default_rng(seed), min(size, len(rows))
    end = len(rows) - len(rows) % size if drop_last else len(rows)
    while True:
        order = random.permutation(rows)
        yield from (order[start : start + size] for start in range(0, end, size))
