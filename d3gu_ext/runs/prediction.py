"""Classifying a folder of images with a trained model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from d3gu_ext.data import ranks
from d3gu_ext.data.cache import RowCache
from d3gu_ext.data.decode import decode, in_batches
from d3gu_ext.data.errors import InputError
from d3gu_ext.data.folders import image_names
from d3gu_ext.data.inspection import readable_images
from d3gu_ext.data.progress import Progress
from d3gu_ext.report.spreadsheet import to_csv
from d3gu_ext.runs.files import write_atomically
from d3gu_ext.runs.trained import TrainedModel
from d3gu_ext.training.caches import feature_cache, pixel_cache
from d3gu_ext.training.devices import torch_defaults

_COLUMNS = ("path", "class", "confidence")  # not `label`, so that this file can never be taken for answers
_IMAGES_AT_ONCE, _FEATURES_AT_ONCE = 32, 512


class Prediction(NamedTuple):
    path: str  # from the folder that was given
    label: str
    confidence: float


@torch_defaults()
@torch.no_grad()
def predict(
    load: Callable[[], TrainedModel], images: Path, out: Path | None, skip_broken: bool, progress: Progress
) -> list[Prediction]:
    root, names = _find_images(images, progress)
    if out and out.exists() and not (out.is_file() and ",".join(_COLUMNS).encode() in out.read_bytes()[:32]):
        raise InputError(f"{out} exists and is no file of predictions; choose another --out")
    model = load()
    backbone, frozen = model.backbone, model.predictor.to(model.device).frozen
    bf16 = all(ranks.gathered(model.bf16))
    cache = feature_cache(backbone, model.device, bf16) if frozen else pixel_cache(backbone.views)
    cached = cache.positions()  # it has the run's own images
    hashes = readable_images(root, names, cached, skip_broken, progress)
    if not hashes:
        raise InputError(f"no image in {images} can be read")
    paths = [root / name for name in hashes]
    if frozen:
        positions = cache.fill(paths, list(hashes.values()), progress, "Encoding").tolist()
        best = ranks.shared_out(lambda own: _best(_from_features(model, cache, own)), positions)
    else:
        kept = {path: cached[image] for path, image in zip(paths, hashes.values(), strict=True) if image in cached}
        best = ranks.shared_out(lambda own: _best(_from_pixels(model, cache, kept, own, progress)), paths)
    predictions = [
        Prediction(name, model.classes[label], round(confidence, 4))
        for name, (confidence, label) in zip(hashes, best, strict=True)
    ]
    if out:
        write_atomically(out, to_csv(_COLUMNS, predictions))
    return predictions


def _find_images(images: Path, progress: Progress) -> tuple[Path, list[str]]:
    """A folder, and the paths from it."""
    if not images.exists():
        raise InputError(f"{images} does not exist")
    if not images.is_dir():
        return images.parent, [images.name]
    notes: list[str] = []
    if not (names := image_names(images, images, notes)):
        raise InputError(f"{images} holds no images")
    for note in notes:
        progress.say(note)
    return images, names


def _best(batches: Iterator[Tensor]) -> list[tuple[float, int]]:
    """The highest of each image's probabilities, and its class."""
    return [pair for batch in batches for pair in zip(*(part.tolist() for part in batch.max(dim=1)), strict=True)]


def _from_features(model: TrainedModel, cache: RowCache, positions: Sequence[int]) -> Iterator[Tensor]:
    for start in range(0, len(positions), _FEATURES_AT_ONCE):
        features = cache.read(np.array(positions[start : start + _FEATURES_AT_ONCE]))
        yield model.predictor.from_encoded(torch.from_numpy(features).to(model.device))


def _from_pixels(
    model: TrainedModel, cache: RowCache, kept: Mapping[Path, int], paths: Sequence[Path], progress: Progress
) -> Iterator[Tensor]:
    """`kept` are the positions in the cache. Other images stay out of it, as they may be many and are needed once."""

    def read(path: Path) -> np.ndarray:
        return cache.read(np.array([kept[path]]))[0] if path in kept else decode(path, model.backbone.views.stored_size)

    with progress.bar("Predicting", len(paths)) as advance:
        for pixels in in_batches(read, paths, _IMAGES_AT_ONCE):
            yield model.predictor(torch.from_numpy(np.stack(pixels)).to(model.device))
            advance(len(pixels))
