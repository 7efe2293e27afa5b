"""The command `compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from d3gu_ext.cli import options
from d3gu_ext.cli.messages import echo
from d3gu_ext.cli.options import Device, by_name, given, option


def compare(
    data: options.LabelledData,
    out: Annotated[Path, option("DIR", "Where the runs and tables go. What it holds is not run again.")],
    sources: Annotated[str | None, option("A,B", "The domains to take as the source.", "each in turn")] = None,
    samplers: Annotated[str | None, option("A,B", "The samplers to compare, or `all`.", "gu-kmeans")] = None,
    losses: Annotated[str | None, option("A,B", "Of decomposed, all-way, binary and none.", "decomposed")] = None,
    seeds: Annotated[str, option("0,1", "The seeds to average over.", True)] = "0,1,2",
    sweeps: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=A,B", help="Values of any setting to compare, such as beta=2,4. May be repeated."
        ),
    ] = None,
    pairs: Annotated[bool, typer.Option("--pairs", help="Adapt to each target alone, not to all together.")] = False,
    lists: options.Lists = None,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    budget: Annotated[int | None, option("N", "Images to label in each stage.", "a benchmark's own, or 30")] = None,
    stages: options.Stages = None,
    device: Device = None,
    config: options.Config = None,
) -> None:
    """Run a grid of experiments, and print their accuracies as one table, beside the published ones."""
    from d3gu_ext.runs.comparisons import compare
    from d3gu_ext.samplers import SAMPLERS

    shorthands = given(sampler=",".join(SAMPLERS) if samplers == "all" else samplers, loss=losses)
    axes = by_name([*map("=".join, shorthands.items()), *(sweeps or [])])
    comparison = compare(
        data,
        out=out,
        grid={name: _items(values) for name, values in axes.items()},
        sources=_items(sources or ""),
        seeds=_items(seeds),
        pairs=pairs,
        config=config,
        **given(lists=lists, recipe=recipe, backbone=backbone, budget=budget, stages=stages, device=device),
    )
    echo(f"\n{comparison.as_text()}\nThe tables are in {out}, as table.txt, table.csv and table.tex.")


def _items(text: str) -> list[Any]:
    return [item.strip() for item in text.split(",") if item.strip()]
