"""Putting the last stage's model to use: on a folder of images, or as an ONNX file."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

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
from d3gu_ext.report.results import JobResults, Results
from d3gu_ext.report.spreadsheet import to_csv
from d3gu_ext.runs.files import write_atomically
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.preparation import take_code
from d3gu_ext.training.backbones import Backbone, backbone_of, check_same_backbone
from d3gu_ext.training.caches import feature_cache
from d3gu_ext.training.devices import find_device, seeded, torch_defaults, uses_bf16
from d3gu_ext.training.predictor import Predictor
from d3gu_ext.training.settings import parse_settings

_COLUMNS = ("path", "class", "confidence")  # not `label`, so that this file can never be taken for answers
_BATCH = 32


class Prediction(NamedTuple):
    path: str  # from the folder that was given
    label: str
    confidence: float


@dataclass(frozen=True)
class TrainedModel:
    predictor: Predictor
    backbone: Backbone
    classes: list[str]
    device: torch.device
    bf16: bool  # whether a frozen backbone encodes in it, as it would for the run


def load_model(folder: RunFolder, results: Results | JobResults, options: dict[str, Any]) -> TrainedModel:
    if not results.stages:
        raise InputError(f"{folder.path} has no model yet; run the command that started it again")
    manifest, (module, _) = folder.manifest(), take_code(options)
    settings = parse_settings(manifest.settings.model_dump() | options)
    device, weights = find_device(settings.device), folder.weights(len(results.stages) - 1)
    backbone = backbone_of(settings, module)
    check_same_backbone(manifest.backbone_hash, backbone.fingerprint)
    with seeded(0):  # new layers draw random numbers, which must not be the caller's
        predictor = Predictor(backbone, weights, settings)
    classes = manifest.classes[: len(weights["classifier.weight"])]
    bf16 = predictor.frozen and uses_bf16(settings.precision, device, on_cpu=manifest.cpu_bf16)
    return TrainedModel(predictor, backbone, classes, device, bf16)


@torch_defaults()
@torch.no_grad()
def predict(
    load: Callable[[], TrainedModel], images: Path, out: Path | None, skip_broken: bool, progress: Progress
) -> list[Prediction]:
    if not images.exists():
        raise InputError(f"{images} does not exist")
    notes: list[str] = []
    root, names = (images, image_names(images, images, notes)) if images.is_dir() else (images.parent, [images.name])
    if not names:
        raise InputError(f"{images} holds no images")
    if out and out.exists() and not (out.is_file() and ",".join(_COLUMNS).encode() in out.read_bytes()[:32]):
        raise InputError(f"{out} exists and is no file of predictions; choose another --out")
    for note in notes:
        progress.say(note)

    model = load()
    cache = feature_cache(model.backbone, model.device, all(ranks.gathered(model.bf16)))
    hashes = readable_images(root, names, cache.positions(), skip_broken, progress)
    if not hashes:
        raise InputError(f"no image in {images} can be read")
    paths = [root / name for name in hashes]
    if model.predictor.frozen:  # the cache has the run's own images already
        positions = cache.fill(paths, list(hashes.values()), progress, "Encoding").tolist()
        best = ranks.shared_out(lambda own: _best(_from_cache(model, cache, own)), positions)
    else:
        best = ranks.shared_out(lambda own: _best(_from_files(model, own, progress)), paths)
    predictions = [
        Prediction(name, model.classes[label], round(confidence, 4))
        for name, (confidence, label) in zip(hashes, best, strict=True)
    ]
    if out:
        write_atomically(out, to_csv(_COLUMNS, predictions))
    return predictions


@torch_defaults()
def export(load: Callable[[], TrainedModel], out: Path) -> None:
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"--out takes a file that ends in .onnx, got {out}")
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError('export needs the extra "export": in the package\'s folder, run pip install ".[export]"')
    model = load()
    size = model.backbone.views.stored_size
    program = _as_onnx(model.predictor.cpu(), torch.zeros(2, size, size, 3, dtype=torch.uint8))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(
        classes=json.dumps(model.classes),
        image_size=str(size),
        preprocessing=(
            f"Turn the image upright by its EXIF orientation, put it on white, convert it to 8-bit sRGB, and resize "
            f"it to {size} x {size} with Pillow's bicubic filter. The model crops and normalises it."
        ),
    )
    write_atomically(out, program.model_proto.SerializeToString())


def _best(batches: Iterator[Tensor]) -> list[tuple[float, int]]:
    """The highest of each image's probabilities, and its class."""
    return [pair for batch in batches for pair in zip(*(part.tolist() for part in batch.max(dim=1)), strict=True)]


def _from_cache(model: TrainedModel, cache: RowCache, positions: Sequence[int]) -> Iterator[Tensor]:
    predictor = model.predictor.to(model.device)
    for start in range(0, len(positions), _BATCH):
        features = cache.read(np.array(positions[start : start + _BATCH]))
        yield predictor.from_encoded(torch.from_numpy(features).to(model.device))


def _from_files(model: TrainedModel, paths: Sequence[Path], progress: Progress) -> Iterator[Tensor]:
    predictor = model.predictor.to(model.device)
    with progress.bar("Predicting", len(paths)) as advance:
        for pixels in in_batches(lambda path: decode(path, predictor.views.stored_size), paths, _BATCH):
            yield predictor(torch.from_numpy(np.stack(pixels)).to(model.device))
            advance(len(pixels))


def _as_onnx(predictor: Predictor, images: Tensor) -> Any:
    # The exporter's notes are about torch's own deprecations, which the user can do nothing about.
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return torch.onnx.export(
                predictor,
                (images,),
                input_names=["images"],
                output_names=["probabilities"],
                dynamic_shapes=[{0: torch.export.Dim("batch")}],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = " ".join(str(error.__cause__ or error).split())[:300]
        raise InputError(f"torch cannot export this backbone to ONNX: {reason}") from error
    finally:
        logger.setLevel(level)
