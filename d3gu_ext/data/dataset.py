"""A data folder as one table of images."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from d3gu_ext.data.errors import InputError, count, listing, some

MOST_CLASSES = 100_000
SOURCE = 0
UNKNOWN = -1  # the class of an unlabelled image, or the domain of a validation image


class Sample(NamedTuple):
    name: str  # its path from the data folder
    domain: int
    label: int
    train: bool
    test: bool


@dataclass(frozen=True)
class Dataset:
    """The source is domain 0, and the targets follow. A "row" is a position in `samples`."""

    root: Path
    domains: list[str]
    classes: list[str]
    samples: list[Sample]
    notes: list[str]
    labelled: bool = True  # whether the targets' classes are known, as they are in an experiment
    source_free: bool = False  # whether a trained model stands in for the source, which then has no rows

    def __post_init__(self) -> None:
        for domain, name in enumerate(self.domains):
            if not len(self.train_rows(domain)) and not (self.source_free and domain == SOURCE):
                why = listing([note for note in self.notes if f": {name}/" in note])
                raise InputError(f"domain {name} has no images; add some, or leave it out by naming the targets{why}")
            if domain != SOURCE and self.labelled and not len(self.test_rows(domain)):
                raise InputError(f"the test set of domain {name} has no images")
        if len(self.classes) > MOST_CLASSES:
            raise InputError(
                f"there are {len(self.classes):,} classes ({some(self.classes, 3)}), and the limit is {MOST_CLASSES:,}"
            )
        if len(self.classes) < 2:
            expected = self.root / "DOMAIN" / "CLASS"
            raise InputError(f"there is only one class, {self.classes[0]}; expected {expected}{listing(self.notes)}")

    @property
    def targets(self) -> range:
        return range(SOURCE + 1, len(self.domains))

    def train_rows(self, domain: int) -> np.ndarray:
        return np.flatnonzero((self._columns["domain"] == domain) & self._columns["train"])

    def test_rows(self, domain: int) -> np.ndarray:
        return np.flatnonzero((self._columns["domain"] == domain) & self._columns["test"])

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        kinds = {"domain": int, "train": bool, "test": bool}
        return {name: np.fromiter(map(attrgetter(name), self.samples), kind) for name, kind in kinds.items()}

    def pool_rows(self) -> np.ndarray:
        """The images that can be picked: the training images of all targets."""
        return np.concatenate([self.train_rows(target) for target in self.targets])

    def paths(self) -> list[Path]:
        return [self.root / sample.name for sample in self.samples]

    def without(self, names: Collection[str]) -> "Dataset":
        return replace(self, samples=[sample for sample in self.samples if sample.name not in names])

    def describe(self) -> list[str]:
        """What was found, a line per domain, and then whatever may surprise its owner."""
        lines, warnings = [], []
        labels_in = [set[int]() for _ in range(len(self.domains) + 1)]  # the last for `UNKNOWN`
        for sample in self.samples:
            labels_in[sample.domain].add(sample.label)
        in_source = labels_in[SOURCE]
        for domain in self.targets if self.source_free else range(len(self.domains)):
            name, labels = self.domains[domain], labels_in[domain]
            train, test = self.train_rows(domain), self.test_rows(domain)
            own_test = "" if domain == SOURCE or np.array_equal(train, test) else f" and {len(test):,} to test on"
            classes = "" if UNKNOWN in labels else f", {len(labels):,} of {len(self.classes):,} classes"
            role = "Source" if domain == SOURCE else "Target"
            lines.append(f"{role} {name}: {count(len(train), 'image')}{own_test if len(test) else ''}{classes}")
            if in_source and (new := [self.classes[label] for label in sorted(labels - in_source - {UNKNOWN})]):
                warnings.append(f"{name} has classes that the source lacks, to be learnt from picks alone: {some(new)}")
        return [*lines, f"Classes: {some(self.classes, 5)}", *warnings, *self.notes]
