"""Writing a trained model as an ONNX file."""

import json
import logging
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from d3gu_ext.data.errors import InputError
from d3gu_ext.runs.files import write_atomically
from d3gu_ext.runs.trained import TrainedModel
from d3gu_ext.training.devices import torch_defaults
from d3gu_ext.training.predictor import Predictor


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
