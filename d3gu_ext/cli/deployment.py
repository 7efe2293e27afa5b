"""The commands `predict` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

import d3gu_ext as d3
from d3gu_ext.cli.messages import echo
from d3gu_ext.cli.options import Device, MovedBackbone, RunFolder, SkipBroken, given, option
from d3gu_ext.data.errors import count


def predict(
    folder: RunFolder,
    images: Annotated[Path, typer.Argument(help="A folder with images at any depth, or one image.")],
    out: Annotated[Path, option("FILE.csv", "Gets the path, class and confidence of each image.")],
    backbone: MovedBackbone = None,
    device: Device = None,
    skip_broken: SkipBroken = None,
) -> None:
    """Classify images of any domain with a run's last model."""
    run = d3.Run.open(folder, backbone=backbone, **given(device=device))
    predictions = run.predict(images, out=out, skip_broken=bool(skip_broken))
    echo(f"Wrote {count(len(predictions), 'prediction')} to {out}")


def export(
    folder: RunFolder,
    out: Annotated[Path, option("FILE.onnx", "Gets the model, with its class names and preprocessing.")],
    backbone: MovedBackbone = None,
) -> None:
    """Write a run's last model as an ONNX file, which runs without this package."""
    d3.Run.open(folder, backbone=backbone).export(out)
    echo(f"Wrote {out}")
