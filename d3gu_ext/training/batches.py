"""Which images each step trains on."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from d3gu_ext.training.settings import Settings


@dataclass(frozen=True)
class TrainingSet:
    """All that training may know. Of the targets' labels it holds only those that were asked for."""

    domains: list[np.ndarray]  # the rows of the source, then of each target
    labels: Mapping[int, int]  # by row
    guesses: Sequence[tuple[int, float]] = ()  # the class and confidence of each pseudo-labelled prototype

    def digest(self, hashes: Sequence[bytes]) -> bytes:
        """Changes with any image, label or domain. `hashes` are the images' own, by row."""
        content = [[(hashes[row], self.labels.get(row)) for row in rows.tolist()] for rows in self.domains]
        return hashlib.sha256(repr(content).encode()).digest()

    def source_chances(self) -> np.ndarray:
        """LAMDA's chance for each source row, under which classes come up as often as they seem to in the targets."""
        source = self.domains[0].tolist()
        classes = [self.labels[row] for row in source]
        in_source = Counter(classes)
        seen: Counter[int] = Counter(self.labels.values()) - in_source
        estimate = {label: 1.0 + seen[label] for label in in_source}
        for label, confidence in self.guesses:
            estimate[label] = estimate.get(label, 1.0) + confidence
        chances = np.array([estimate[label] / in_source[label] for label in classes])
        return chances / chances.sum()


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
    if settings.resample_source and any(map(len, labelled)):
        by_domain = [_resampled(source, settings.source_batch, next(seeds), data.source_chances())]
    else:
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
    if not len(rows):
        yield from itertools.repeat(rows)
    random, size = np.random.default_rng(seed), min(size, len(rows))
    end = len(rows) - len(rows) % size if drop_last else len(rows)
    while True:
        order = random.permutation(rows)
        yield from (order[start : start + size] for start in range(0, end, size))


def _resampled(rows: np.ndarray, size: int, seed: np.random.SeedSequence, chances: np.ndarray) -> Iterator[np.ndarray]:
    random, cumulative = np.random.default_rng(seed), chances.cumsum()[:-1]
    while True:
        yield rows[cumulative.searchsorted(random.random(min(size, len(rows))), side="right")]
