"""A data folder as one table of images."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from d3gu_ext.data.errors import InputError, count, some
from d3gu_ext.data.folders import read_folders
from d3gu_ext.data.layout import Reading, subfolders
from d3gu_ext.data.lists import find_lists, read_lists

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

    def __post_init__(self) -> None:
        for domain, name in enumerate(self.domains):
            if not len(self.train_rows(domain)):
                raise InputError(f"domain {name} has no images; add some, or leave it out by naming the targets")
            if domain != SOURCE and self.labelled and not len(self.test_rows(domain)):
                raise InputError(f"the test set of domain {name} has no images")
        if len(self.classes) < 2:
            raise InputError(f"there is only one class, {self.classes[0]}; expected {self.root / 'DOMAIN' / 'CLASS'}")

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
        in_source = {sample.label for sample in self.samples if sample.domain == SOURCE}
        for domain, name in enumerate(self.domains):
            labels = {sample.label for sample in self.samples if sample.domain == domain}
            train, test = self.train_rows(domain), self.test_rows(domain)
            own_test = "" if domain == SOURCE or np.array_equal(train, test) else f" and {len(test):,} to test on"
            classes = "" if UNKNOWN in labels else f", {len(labels):,} of {len(self.classes):,} classes"
            role = "Source" if domain == SOURCE else "Target"
            lines.append(f"{role} {name}: {count(len(train), 'image')}{own_test if len(test) else ''}{classes}")
            if new := [self.classes[label] for label in sorted(labels - in_source - {UNKNOWN})]:
                warnings.append(f"{name} has classes that the source lacks, to be learnt from picks alone: {some(new)}")
        return [*lines, *warnings, *self.notes]


def find_dataset(
    root: Path, source: str, targets: Sequence[str] | None = None, ignore: Callable[[Path], bool] = lambda _: False
) -> Dataset:
    """The images under `root`: those of its list files if it has any, else those of its folders, but for `ignore`."""
    require_folder(root, "data")
    if lists := find_lists(root):
        reading = read_lists(root, lists, choose_domains(list(lists), source, targets, f"the list files in {root}"))
    else:
        folders = _domain_folders(root, ignore)
        reading = read_folders(root, choose_domains(folders, source, targets, f"the folders in {root}"))
    return Dataset(root, list(reading.domains), reading.classes, _samples(reading), reading.notes)


def find_domains(root: Path, ignore: Callable[[Path], bool]) -> list[str]:
    require_folder(root, "data")
    return list(find_lists(root)) or _domain_folders(root, ignore)


def _domain_folders(root: Path, ignore: Callable[[Path], bool]) -> list[str]:
    return [folder.name for folder in subfolders(root) if not ignore(folder)]


def require_folder(path: Path, role: str) -> None:
    if not path.is_dir():
        problem = "is a file; give a folder, unpacked if it is an archive" if path.exists() else "does not exist"
        raise InputError(f"the {role} folder {path} {problem}")


def choose_domains(found: list[str], source: str, targets: Sequence[str] | None, where: str) -> list[str]:
    chosen = [source, *([name for name in found if name != source] if targets is None else targets)]
    for name in chosen:
        if name not in found:
            raise InputError(f"unknown domain {name!r}; {where} give {some(found, 30) or 'no domains'}")
        if chosen.count(name) > 1:
            raise InputError(f"domain {name} is named twice among the source and the targets")
    if len(chosen) < 2:
        raise InputError(f"there is no target domain; {where} give {some(found)}")
    return chosen


def _samples(reading: Reading) -> list[Sample]:
    index_of = {name: index for index, name in enumerate(reading.classes)}
    samples: dict[str, Sample] = {}
    for domain, (domain_name, split) in enumerate(reading.domains.items()):
        test = {} if domain == SOURCE else split.train if split.test is None else split.test
        for name, label in (split.train | test).items():
            if name in samples:
                other = list(reading.domains)[samples[name].domain]
                raise InputError(f"{name} is listed in two domains, {other} and {domain_name}")
            if split.train.get(name, label) != label:
                raise InputError(
                    f"{name} has one label in the training list of {domain_name}, another in its test list"
                )
            samples[name] = Sample(name, domain, index_of[label], name in split.train, name in test)
    return list(samples.values())
