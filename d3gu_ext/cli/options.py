"""Options that several commands share. One left at None is for the config file, the recipe or the run to decide."""

from pathlib import Path
from typing import Annotated, Any

import typer

from d3gu_ext.data.errors import InputError


def option(metavar: str, help: str, default: str | bool = False) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=default)


Source = Annotated[str | None, option("NAME", "The labelled domain. Required, unless --config or --from gives it.")]
Targets = Annotated[str | None, option("A,B", "The domains to adapt to.", "all others")]
FromRun = Annotated[
    Path | None, typer.Option("--from", metavar="RUN", help="Start from this run's model, and use no source image.")
]
Lists = Annotated[Path | None, option("DIR", "The folder of the list files, if not DATA.")]
Recipe = Annotated[str | None, option("NAME", "frozen, finetune or paper.", "frozen")]
Backbone = Annotated[str | None, option("NAME", "A timm model, or a weights file.", "the recipe's")]
Sampler = Annotated[str | None, option("NAME", "Such as random or clue, or module:function.", "gu-kmeans")]
Loss = Annotated[str | None, option("NAME", "decomposed, all-way, binary or none.", "decomposed")]
Objective = Annotated[str | None, option("NAME", "What the stages train on: d3gu, diana, mme or shot.", "d3gu")]
Propagation = Annotated[bool | None, typer.Option(help="Spread labels to similar images.", show_default="the recipe's")]
Budget = Annotated[int | None, option("N", "Images to label in each round.", "30")]
Stages = Annotated[int | None, option("N", "Rounds of picking and training after the pretraining.", "4")]
Seed = Annotated[int | None, option("N", "Decides every random choice.", "0")]
Device = Annotated[str | None, option("NAME", "cpu, cuda, cuda:1 or mps.", "the best there is")]
SkipBroken = Annotated[bool | None, typer.Option("--skip-broken", help="Leave out unreadable images.")]
Config = Annotated[Path | None, option("FILE", "YAML with any of the settings; options override it.")]

LabelledData = Annotated[Path, typer.Argument(help="A folder per domain with a folder per class, or list files.")]
RunFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The run folder.")]
MovedBackbone = Annotated[str | None, option("FILE", "Where the backbone's weights file is, if it has moved.")]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def by_name(assignments: list[str] | None) -> dict[str, Any]:
    """What `--set NAME=VALUE` was given."""
    values = {}
    for assignment in assignments or []:
        name, equals, value = assignment.partition("=")
        if not equals or (name := name.strip().replace("-", "_")) in values:
            raise InputError(f"--set takes each setting once, as NAME=VALUE; got {assignment!r}")
        values[name] = value
    return values
