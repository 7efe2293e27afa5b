"""Picking rows of a features file, with no run folder."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from d3gu_ext.data.arrays import map_array
from d3gu_ext.data.errors import InputError, some
from d3gu_ext.ops.numerics import widest_dtype
from d3gu_ext.runs.files import write_atomically
from d3gu_ext.samplers import select
from d3gu_ext.samplers.methods import METHODS, WITHOUT_HEADS, methods_with
from d3gu_ext.training.devices import find_device
from d3gu_ext.training.stored_heads import read_heads


def pick_rows(
    features: Path,
    budget: int,
    *,
    tensor: str = "features",
    heads: Path | None = None,
    weights: Path | None = None,
    labelled: Path | None = None,
    device: str = "auto",
    **options: Any,
) -> list[int]:
    """`select` on files. The method is gu-kmeans if there are `heads`, and otherwise k-means."""
    rows, place = map_array(features, tensor), find_device(device)
    method = options.setdefault("method", "gu-kmeans" if heads else "kmeans")
    if weights:
        options["weights"] = map_array(weights, "weights").squeeze(-1).to(place, widest_dtype(place))
    if labelled:
        options["labelled"] = map_array(labelled, "labelled").to(place)
    _check_options(method, options, heads)
    if heads:
        classifier, discriminator = read_heads(heads, METHODS[method].heads == "both" and options.get("loss") != "none")
        options["classifier"] = classifier.to(place)
        if discriminator:
            options["discriminator"] = discriminator.to(place)
        else:
            options.setdefault("loss", "none")
    try:
        return select(rows, budget, device=place, **options).indices.tolist()
    except (ValueError, TypeError) as error:
        raise InputError(str(error)) from error


def _check_options(method: str, options: dict[str, Any], heads: Path | None) -> None:
    if method not in METHODS:
        raise InputError(f"--method must be one of {', '.join(METHODS)}, got {method!r}")
    if not heads and method not in WITHOUT_HEADS:
        raise InputError(f"the method {method} needs --heads; {some(WITHOUT_HEADS)} do not")
    for name in options:
        if (methods := methods_with(name)) and method not in methods:
            raise InputError(f"--{name.replace('_', '-')} is for {some(methods)}, but the method is {method}")


def check_out(out: Path, *inputs: Path | None) -> None:
    if out.exists() and not out.is_file():  # a device such as /dev/null would be replaced
        raise InputError(f"--out takes an ordinary file, and {out} is not one; without --out the rows are printed")
    if out.resolve() in [path.resolve() for path in inputs if path]:
        raise InputError(f"{out} is one of the inputs; choose another --out")


def write_rows(out: Path, rows: list[int]) -> None:
    content = io.BytesIO()
    if out.suffix.lower() == ".npy":
        np.save(content, np.array(rows, dtype=np.int64))
    else:
        np.savetxt(content, rows, fmt="%d")
    write_atomically(out.resolve(), content.getvalue())
