"""The data of a labelling job: a source in class folders, targets whose folders mean nothing, and a validation set."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from d3gu_ext.data.dataset import SOURCE, UNKNOWN, Dataset, Sample
from d3gu_ext.data.domains import choose_domains
from d3gu_ext.data.errors import InputError, count, listing, some
from d3gu_ext.data.folders import image_names, read_folders
from d3gu_ext.data.layout import Known, Labels, left_out
from d3gu_ext.data.tree import require_folder, subfolders


@dataclass(frozen=True)
class Folders:
    root: Path
    source: str
    targets: Sequence[str] | None  # None for every other folder that holds images
    validation: Path | None
    source_free: bool = False

    def target_images(self, notes: list[str]) -> dict[str, list[str]]:
        """The names of each target's images."""
        images, empty, reasons = {}, [], []
        for target in self._domains(self.targets)[1:]:
            its_notes: list[str] = []
            images[target] = image_names(self.root, self.root / target, its_notes, self._is_validation)
            if images[target] or self.targets:
                notes += its_notes
            else:  # such as a run folder
                empty.append(target)
                reasons += its_notes
        if len(empty) == len(images):
            raise InputError(f"there is no target domain; {self.root} has no images in {some(empty)}{listing(reasons)}")
        notes += left_out(empty, "folder", "without images")
        return {target: names for target, names in images.items() if target not in empty}

    def classes(self, known: Sequence[str] = ()) -> list[str]:
        """The `known` ones, and then those that are new in the source."""
        self._domains(targets=None)  # refuses a source that is not there
        return _extended(known, self._source(known, notes=[]))

    def dataset(self, known_classes: Sequence[str]) -> Dataset:
        """Its classes are `known_classes`, and then those that are new in the source."""
        notes: list[str] = []
        targets = self.target_images(notes)
        source = self._source(known_classes, notes)
        classes = _extended(known_classes, source)
        if known_classes and (new := classes[len(known_classes) :]):
            notes.append(f"The source has new classes: {some(new)}")
        index_of = {name: index for index, name in enumerate(classes)}
        samples = [Sample(name, SOURCE, index_of[label], train=True, test=False) for name, label in source.items()]
        for domain, names in enumerate(targets.values(), start=SOURCE + 1):
            samples += [Sample(name, domain, UNKNOWN, train=True, test=False) for name in names]
        domains = [self.source, *targets]
        if self.validation:
            samples += _validation_samples(self.validation, domains, index_of, notes)
        return Dataset(self.root, domains, classes, samples, notes, labelled=False, source_free=self.source_free)

    def _domains(self, targets: Sequence[str] | None) -> list[str]:
        require_folder(self.root, "data")
        found = [folder.name for folder in subfolders(self.root) if not self._is_validation(folder)]
        return choose_domains(found, self.source, targets, f"the folders in {self.root}", self.source_free)

    def _source(self, known: Sequence[str], notes: list[str]) -> Labels:
        if self.source_free:
            return {}
        source = self._domains(targets=None)[SOURCE]
        reading = read_folders(self.root, [source], Known(known), self._is_validation)
        notes += reading.notes_with_source(source)
        return reading.domains[source].train

    def _is_validation(self, folder: Path) -> bool:
        return self.validation is not None and folder.resolve().is_relative_to(self.validation.resolve())


def _extended(known: Sequence[str], source: Labels) -> list[str]:
    return list(dict.fromkeys([*known, *sorted(set(source.values()))]))


def _validation_samples(folder: Path, domains: list[str], index_of: dict[str, int], notes: list[str]) -> list[Sample]:
    """From `<class>/<image>` or `<domain>/<class>/<image>`. They are named by their absolute paths."""
    require_folder(folder, "validation")
    inner = [entry.name for entry in subfolders(folder)]
    below = {entry.name for name in inner for entry in subfolders(folder / name)}
    by_domain = (set(inner) & set(domains[1:]) or below & index_of.keys()) and not set(inner) & index_of.keys()
    root, parts = (folder, inner) if by_domain else (folder.parent, [folder.name])
    reading = read_folders(root, parts, Known(list(index_of)))
    if unknown := [name for name in reading.classes if name not in index_of]:
        [nearest] = difflib.get_close_matches(unknown[0], index_of, n=1, cutoff=0)
        raise InputError(
            f"{folder} has folders that are no class: {some(unknown)}. The class nearest to {unknown[0]!r} is "
            f"{nearest!r}; rename them, or pass --add-class for each"
        )
    samples = []
    for part, split in reading.domains.items():
        domain = domains.index(part) if by_domain and part in domains[1:] else UNKNOWN
        labels: Labels = split.train | (split.test or {})
        samples += [Sample(str(root / name), domain, index_of[label], False, True) for name, label in labels.items()]
    if not samples:
        raise InputError(f"the validation folder {folder} has no images")
    notes += [f"Validation: {count(len(samples), 'image')}", *reading.notes]
    return samples
