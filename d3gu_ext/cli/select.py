"""The command `select`."""

from pathlib import Path
from typing import Annotated

import typer

from d3gu_ext.cli.options import Device, Seed, given, option
from d3gu_ext.data.errors import count


def select(
    features: Annotated[Path, typer.Argument(help="A .npy or .safetensors file with a row of features per image.")],
    budget: Annotated[int, option("N", "Rows to pick.")],
    out: Annotated[Path | None, option("FILE", "Gets the row numbers, as text or as .npy.", "print them")] = None,
    heads: Annotated[Path | None, option("FILE", "The heads' weights: .safetensors, or an official .pth.")] = None,
    loss: Annotated[str | None, option("NAME", "The discriminator's: decomposed, all-way or binary.")] = None,
    alpha: Annotated[float | None, option("X", "The weight of the decomposed loss's all-way term.", "1")] = None,
    source_side: Annotated[str | None, option("SIDE", "high or low: whether the source was label 1 or 0.")] = None,
    weights: Annotated[Path | None, option("FILE", "How much each row matters, as .npy or .safetensors.")] = None,
    method: Annotated[str | None, option("NAME", "The sampler.", "gu-kmeans; kmeans without heads")] = None,
    labelled: Annotated[Path | None, option("FILE", "Features of labelled rows, for coreset and lamda.")] = None,
    beta: Annotated[float | None, option("X", "For gu-kmeans; more favours high scores over variety.", "4")] = None,
    temperature: Annotated[float | None, option("X", "For clue.", "1")] = None,
    n_init: Annotated[int | None, option("N", "Starts of a k-means, of which the best is kept.", "1")] = None,
    subsample: Annotated[int | None, option("N", "Random rows to cluster.", "all")] = None,
    tensor: Annotated[str | None, option("NAME", "The features, in a file of several tensors.", "features")] = None,
    seed: Seed = None,
    device: Device = None,
) -> None:
    """Pick the rows of a features file that are most worth labelling. Rows are numbered from 0."""
    files = given(heads=heads, weights=weights, labelled=labelled, tensor=tensor)
    scoring = given(loss=loss, alpha=alpha, source_side=source_side, beta=beta, temperature=temperature)
    picking = given(method=method, n_init=n_init, subsample=subsample, seed=seed, device=device)
    from d3gu_ext.runs.stored_pool import check_out, pick_rows, write_rows

    if out:
        check_out(out, features, heads, weights, labelled)
    rows = pick_rows(features, budget, **files, **scoring, **picking)
    if out:
        write_rows(out, rows)
    typer.echo(f"Wrote {count(len(rows), 'row number')} to {out}" if out else "\n".join(map(str, rows)))
