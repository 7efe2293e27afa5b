"""Reading every file before the long work starts, so that all the bad ones are named at once."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

from d3gu_ext.data import ranks
from d3gu_ext.data.dataset import Dataset
from d3gu_ext.data.decode import Result, content_hash, fault, in_batches, is_unended_jpeg
from d3gu_ext.data.errors import InputError, count, listing
from d3gu_ext.data.layout import left_out
from d3gu_ext.data.progress import Progress


def inspect_images(
    dataset: Dataset, known_good: Container[bytes], skip_broken: bool, progress: Progress
) -> tuple[Dataset, list[bytes]]:
    """The data set without its missing and broken images, and the content hash of each one that is left."""
    names = [sample.name for sample in dataset.samples]
    hashes = readable_images(dataset.root, names, known_good, skip_broken, progress)
    return dataset.without(set(names) - hashes.keys()), list(hashes.values())


def readable_images(
    root: Path, names: Sequence[str], known_good: Container[bytes], skip_broken: bool, progress: Progress
) -> dict[str, bytes]:
    """The content hash of each image that can be read, in the order of `names`."""
    paths = [root / name for name in names]
    hashes = _read_all(content_hash, paths, progress, "Reading images")
    # One rank decides, since another run may be adding to the cache that each has looked into.
    unknown = ranks.gathered([row for row, image in enumerate(hashes) if image not in known_good])[0]
    faults = _read_all(fault, [paths[row] for row in unknown], progress, "Checking images")
    broken = {names[row]: reason for row, reason in zip(unknown, faults, strict=True) if reason}
    if broken:
        reasons = listing([f"{name}: {reason}" for name, reason in broken.items()])
        if not skip_broken:
            raise InputError(
                f"cannot read {count(len(broken), 'image')} in {root}. "
                f"Repair or remove them, or pass --skip-broken to go on without:{reasons}"
            )
        progress.say(f"Left out {count(len(broken), 'image')} that cannot be read:{reasons}")
    return {name: image for name, image in zip(names, hashes, strict=True) if image and name not in broken}


def without_unended_jpegs(dataset: Dataset, progress: Progress) -> Dataset:
    """For an experiment that began when they counted as broken."""
    unended = _read_all(is_unended_jpeg, dataset.paths(), progress, "Checking images")
    names = [sample.name for sample in compress(dataset.samples, unended)]
    notes = left_out(names, "unended JPEG", "that this run began without")
    return replace(dataset.without(set(names)), notes=dataset.notes + notes)


def _read_all(read: Callable[[Path], Result], paths: Sequence[Path], progress: Progress, activity: str) -> list[Result]:
    def read_some(own: Sequence[Path]) -> list[Result]:
        results: list[Result] = []
        with progress.bar(activity, len(own)) as advance:
            for batch in in_batches(read, own, size=256):
                results += batch
                advance(len(batch))
        return results

    return ranks.shared_out(read_some, paths)
