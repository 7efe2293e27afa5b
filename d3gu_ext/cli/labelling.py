"""The commands `start`, `continue` and `status`."""

from pathlib import Path
from typing import Annotated

import typer

import d3gu_ext as d3
from d3gu_ext.cli import options
from d3gu_ext.cli.options import MovedBackbone, RunFolder, by_name, given, option
from d3gu_ext.cli.status import show_status

Labels = Annotated[
    list[Path] | None,
    option("FILE", "A CSV file with the columns path and label, or an export of Label Studio. May be repeated."),
]
NewClasses = Annotated[
    list[str] | None,
    typer.Option("--add-class", metavar="NAME", help="A class that the source lacks. May be repeated."),
]
Validation = Annotated[Path | None, option("DIR", "Labelled images to measure accuracy on, in a folder per class.")]
Audit = Annotated[int | None, option("N", "Keep this many random images out of training, to measure accuracy on.")]


def start(
    data: Annotated[Path, typer.Argument(help="A folder per domain. The source has a folder per class.")],
    out: Annotated[Path, option("DIR", "The run folder to make.")],
    source: options.Source = None,
    targets: options.Targets = None,
    from_run: options.FromRun = None,
    labels: Labels = None,
    add_classes: NewClasses = None,
    validation: Validation = None,
    audit: Audit = None,
    budget: options.Budget = None,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    sampler: options.Sampler = None,
    loss: options.Loss = None,
    objective: options.Objective = None,
    propagation: options.Propagation = None,
    seed: options.Seed = None,
    device: options.Device = None,
    skip_broken: options.SkipBroken = None,
    config: options.Config = None,
) -> None:
    """Train on your images, and write the first ones for you to label."""
    show_status(d3.Run.start(**given(**locals())))  # the options are named as its arguments


def continue_(
    folder: RunFolder,
    labels: Labels = None,
    add_classes: NewClasses = None,
    drop_class: Annotated[
        list[str] | None, option("NAME", "A class to take back, once no label uses it. May be repeated.")
    ] = None,
    data: Annotated[Path | None, option("DIR", "Where the data folder is, if it has moved.")] = None,
    targets: Annotated[str | None, option("A,B", "The domains to adapt to.", "as before")] = None,
    validation: Validation = None,
    no_validation: Annotated[
        bool, typer.Option("--no-validation", help="Go on without the validation folder.")
    ] = False,
    audit: Audit = None,
    budget: Annotated[int | None, option("N", "Images to label in each round.", "as before")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=X", help="Such as stage_lr, stage_steps or source_batch. May be repeated."),
    ] = None,
    backbone: MovedBackbone = None,
    sampler: Annotated[str | None, option("NAME", "Another sampler. Your own must be named every time.")] = None,
    device: options.Device = None,
    skip_broken: options.SkipBroken = None,
) -> None:
    """Take your answers, train, and write the next images to label."""
    from d3gu_ext.runs.manifest import adjustable

    adjusted = adjustable(by_name(changes))
    run = d3.Run.open(folder, data=data, backbone=backbone, sampler=sampler, **given(device=device))
    run.add_labels(*labels or [], add_classes=add_classes or [], drop_classes=drop_class or [], targets=targets)
    run.advance(
        budget=budget,
        targets=targets,
        validation=False if no_validation else validation,
        audit=audit,
        skip_broken=skip_broken,
        **adjusted,
    )
    show_status(run)


def status(folder: RunFolder) -> None:
    """Say where a run stands, and what to do next."""
    show_status(d3.Run.open(folder))
