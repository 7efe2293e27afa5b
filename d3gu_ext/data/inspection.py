"""Reading every file before the long work starts, so that all the bad ones are named at once."""

from collections.abc import Callable, Container, Sequence
from pathlib import Path

from d3gu_ext.data.dataset import Dataset
from d3gu_ext.data.decode import Result, content_hash, fault, in_batches
from d3gu_ext.data.errors import InputError, count
from d3gu_ext.data.progress import Progress

_MOST_NAMED = 200


def inspect_images(
    dataset: Dataset, known_good: Container[bytes], skip_broken: bool, progress: Progress
) -> tuple[Dataset, list[bytes]]:
    """The data set without its missing and broken images, and the content hash of each one that is left."""
    paths = dataset.paths()
    hashes = _read_all(content_hash, paths, progress, "Reading images")
    unknown = [row for row, image in enumerate(hashes) if image not in known_good]
    faults = _read_all(fault, [paths[row] for row in unknown], progress, "Checking images")
    broken = {dataset.samples[row].name: reason for row, reason in zip(unknown, faults, strict=True) if reason}
    usable = [image for sample, image in zip(dataset.samples, hashes, strict=True) if sample.name not in broken]
    if broken:
        listing = "".join(f"\n  {name}: {reason}" for name, reason in list(broken.items())[:_MOST_NAMED])
        listing += f"\n  and {len(broken) - _MOST_NAMED:,} more" if len(broken) > _MOST_NAMED else ""
        if not skip_broken:
            raise InputError(
                f"cannot read {count(len(broken), 'image')} in {dataset.root}. "
                f"Repair or remove them, or pass --skip-broken to go on without:{listing}"
            )
        progress.say(f"Left out {count(len(broken), 'image')} that cannot be read:{listing}")
    return dataset.without(broken), [image for image in usable if image is not None]


def _read_all(read: Callable[[Path], Result], paths: Sequence[Path], progress: Progress, activity: str) -> list[Result]:
    results: list[Result] = []
    with progress.bar(activity, len(paths)) as advance:
        for batch in in_batches(read, paths, size=256):
            results += batch
            advance(len(batch))
    return results
