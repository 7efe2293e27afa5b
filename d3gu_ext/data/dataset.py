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
from d3gu_ext.data.layout import Known, Reading, Split, folded, subfolders
from d3gu_ext.data.lists import find_lists, read_lists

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
                raise InputError(f"domain {name} has no images; add some, or leave it out by naming the targets")
            if domain != SOURCE and self.labelled and not len(self.test_rows(domain)):
                raise InputError(f"the test set of domain {name} has no images")
        if len(self.classes) > MOST_CLASSES:
            raise InputError(
                f"there are {len(self.classes):,} classes ({some(self.classes, 3)}), and the limit is {MOST_CLASSES:,}"
            )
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
        for domain in self.targets if self.source_free else range(len(self.domains)):
            name = self.domains[domain]
            labels = {sample.label for sample in self.samples if sample.domain == domain}
            train, test = self.train_rows(domain), self.test_rows(domain)
            own_test = "" if domain == SOURCE or np.array_equal(train, test) else f" and {len(test):,} to test on"
            classes = "" if UNKNOWN in labels else f", {len(labels):,} of {len(self.classes):,} classes"
            role = "Source" if domain == SOURCE else "Target"
            lines.append(f"{role} {name}: {count(len(train), 'image')}{own_test if len(test) else ''}{classes}")
            if in_source and (new := [self.classes[label] for label in sorted(labels - in_source - {UNKNOWN})]):
                warnings.append(f"{name} has classes that the source lacks, to be learnt from picks alone: {some(new)}")
        return [*lines, *warnings, *self.notes]


def find_dataset(
    root: Path,
    source: str,
    targets: Sequence[str] | None = None,
    ignore: Callable[[Path], bool] = lambda _: False,
    lists: str | None = None,
    model_classes: Sequence[str] = (),
    known: Known | None = None,
) -> Dataset:
    """The images under `root`: those of its list files if it has any, else those of its folders, but for `ignore`.

    `lists` is the folder of the list files, if that is another. With the `model_classes` of a trained model, the
    source is not read and need not be there.
    """
    source_free, known = bool(model_classes), known or Known()
    known = replace(known, classes=known.classes or model_classes)
    root, folder = _images_and_lists(root if source_free or lists else unpacked(root, ignore, source), lists)
    files = find_lists(folder)
    where = f"the list files in {folder}" if files else f"the folders in {root}"
    domains = choose_domains(list(files) or _domain_folders(root, ignore), source, targets, where, source_free)
    to_read = domains[SOURCE + 1 :] if source_free else domains
    reading = read_lists(root, folder, files, to_read) if files else read_folders(root, to_read, known)
    if source_free:
        reading = _for_model(reading, source, model_classes)
    return Dataset(root, domains, reading.classes, _samples(reading), reading.notes, source_free=source_free)


def find_domains(root: Path, ignore: Callable[[Path], bool], lists: str | None = None) -> list[str]:
    root, folder = _images_and_lists(root if lists else unpacked(root, ignore), lists)
    return list(find_lists(folder)) or _domain_folders(root, ignore)


def unpacked(root: Path, ignore: Callable[[Path], bool], source: str | None = None) -> Path:
    """`root`, or the lone folder in it that holds the domains, as unpacking an archive leaves them."""
    require_folder(root, "data")
    inner = root
    while not find_lists(inner) and len(names := _domain_folders(inner, ignore)) == 1:
        inner /= names[0]
    domains = list(find_lists(inner)) or _domain_folders(inner, ignore)
    return inner if domains and (source is None or as_found(source, domains) in domains) else root


def _images_and_lists(root: Path, lists: str | None) -> tuple[Path, Path]:
    """The two folders. The official D³GU code has them as datasets/NAME and data/NAME, and `root` may be either."""
    require_folder(root, "data")
    folder = Path(lists).expanduser() if lists else root
    require_folder(folder, "lists")
    if lists and not find_lists(folder):
        raise InputError(f"{folder} holds no lists of images")
    official = root.resolve().parent.parent / "datasets" / root.resolve().name
    only_lists = not subfolders(root) and find_lists(root)
    return official if only_lists and official.is_dir() else root, folder


def _for_model(targets: Reading, source: str, classes: Sequence[str]) -> Reading:
    """With an empty source, and with the model's classes first."""
    new = list(dict.fromkeys([*classes, *targets.classes]))[len(classes) :]
    if new == targets.classes:
        raise InputError(f"the model knows the classes {some(classes, 3)}, but the targets have {some(new, 3)}")
    notes = [f"The targets have classes that the model lacks, to be learnt from picks alone: {some(new)}"] * bool(new)
    return Reading({source: Split({}), **targets.domains}, [*classes, *new], targets.notes + notes)


def _domain_folders(root: Path, ignore: Callable[[Path], bool]) -> list[str]:
    return [folder.name for folder in subfolders(root) if not ignore(folder)]


def require_folder(path: Path, role: str) -> None:
    if not path.is_dir():
        problem = "is a file; give a folder, unpacked if it is an archive" if path.exists() else "does not exist"
        raise InputError(f"the {role} folder {path} {problem}")


def choose_domains(
    found: list[str], source: str, targets: Sequence[str] | None, where: str, source_free: bool
) -> list[str]:
    source, named = as_found(source, found), [as_found(name, found) for name in targets or ()]
    chosen = [source, *([name for name in found if name != source] if targets is None else named)]
    for name in chosen:
        if name not in found and not (source_free and name == source):
            raise InputError(f"unknown domain {name!r}; {where} give {some(found, 30) or 'no domains'}")
        if chosen.count(name) > 1:
            raise InputError(f"domain {name} is named twice among the source and the targets")
    if len(chosen) < 2:
        raise InputError(f"there is no target domain; {where} give {some(found) or 'no domains'}")
    return chosen


def as_found(typed: str, found: Sequence[str]) -> str:
    """The domain's own spelling of a name that was typed in another case or Unicode form."""
    alike = [name for name in found if folded(name) == folded(typed)]
    return alike[0] if len(alike) == 1 else typed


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
