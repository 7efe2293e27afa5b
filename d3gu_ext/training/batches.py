"""Which images each step trains on."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from d3gu_ext.data.dataset import SOURCE, UNKNOWN
from d3gu_ext.training.settings import Settings


@dataclass(frozen=True)
class TrainingSet:
    """All that training may know. Of the targets' labels it holds only those that were asked for."""

    domains: list[np.ndarray]  # the rows of the source, then of each target
    labels: Mapping[int, int]  # by row
    guesses: Sequence[tuple[int, float]] = ()  # the class and confidence of each pseudo-labelled prototype
    sets: Mapping[str, np.ndarray] = field(default_factory=dict)  # rows that the sampler set apart, by name

    @property
    def source(self) -> np.ndarray:
        """Empty in a source-free run."""
        return self.domains[SOURCE]

    @property
    def targets(self) -> list[np.ndarray]:
        return self.domains[SOURCE + 1 :]

    @cached_property
    def row_domains(self) -> np.ndarray:
        """The domain of every row up to the last that training may see, or UNKNOWN."""
        domains = np.full(max(rows.max(initial=0) for rows in self.domains) + 1, UNKNOWN)
        for domain, rows in enumerate(self.domains):
            domains[rows] = domain
        return domains

    @cached_property
    def row_labels(self) -> np.ndarray:
        """Likewise its class."""
        labels = np.full_like(self.row_domains, UNKNOWN)
        labels[list(self.labels)] = list(self.labels.values())
        return labels

    def digest(self, hashes: Sequence[bytes]) -> bytes:
        """Changes with any image, label or domain. `hashes` are the images' own, by row."""
        content = [[(hashes[row], self.labels.get(row)) for row in rows.tolist()] for rows in self.domains]
        return hashlib.sha256(repr(content).encode()).digest()

    def source_chances(self) -> np.ndarray:
        """LAMDA's chance for each source row, under which classes come up as often as they seem to in the targets."""
        source = self.source.tolist()
        classes = [self.labels[row] for row in source]
        in_source = Counter(classes)
        seen: Counter[int] = Counter(self.labels.values()) - in_source
        estimate = {label: 1.0 + seen[label] for label in in_source}
        for label, confidence in self.guesses:
            estimate[label] = estimate.get(label, 1.0) + confidence
        chances = np.array([estimate[label] / in_source[label] for label in classes])
        return chances / chances.sum()


@dataclass(frozen=True)
class Part:
    """Each batch takes `size` rows from each of `groups`, or all of a smaller one. Each is shuffled on its own."""

    groups: Sequence[np.ndarray]
    size: int
    strong: bool = False  # whether its rows come in strong views as well
    drop_last: bool = True  # whether a pass over a group leaves out its short last batch
    chances: np.ndarray | None = None  # to draw the rows of its only group with replacement


class Rows(NamedTuple):
    """Of one step, by the name of each part that has any."""

    plain: dict[str, np.ndarray]
    strong: dict[str, np.ndarray]  # the same rows, or none


def source_part(data: TrainingSet, settings: Settings) -> Part:
    resample = settings.resample_source and len(data.labels) > len(data.source) > 0
    return Part([data.source], settings.source_batch, chances=data.source_chances() if resample else None)


def unlabelled_part(data: TrainingSet, settings: Settings) -> Part:
    """As in the paper, it draws on the whole of each target, labelled images included."""
    return Part(data.targets, settings.target_batch)


def labelled_part(data: TrainingSet, settings: Settings) -> Part:
    groups = [rows[data.row_labels[rows] != UNKNOWN] for rows in data.targets]
    return Part(groups, settings.labelled_batch, drop_last=False)


def batches(parts: Mapping[str, Part], seed: int) -> Iterator[Rows]:
    """Without end."""
    seeds = np.random.SeedSequence(seed)
    streams = {
        name: [_stream(rows, part, np.random.default_rng(*seeds.spawn(1))) for rows in part.groups if len(rows)]
        for name, part in parts.items()
    }
    while True:
        plain = {name: join(map(next, groups)) for name, groups in streams.items() if groups}
        yield Rows(plain, {name: rows if parts[name].strong else rows[:0] for name, rows in plain.items()})


def join(groups: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *groups])


def _stream(rows: np.ndarray, part: Part, random: np.random.Generator) -> Iterator[np.ndarray]:
    size = min(part.size, len(rows))
    if part.chances is not None:
        cumulative = part.chances.cumsum()[:-1]
        while True:
            yield rows[cumulative.searchsorted(random.random(size), side="right")]
    end = len(rows) - len(rows) % size if part.drop_last else len(rows)
    while True:
        order = random.permutation(rows)
        yield from (order[start : start + size] for start in range(0, end, size))
