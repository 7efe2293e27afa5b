"""The commands `experiment` and `demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import d3gu_ext as d3
from d3gu_ext.cli import options
from d3gu_ext.cli.messages import echo
from d3gu_ext.cli.options import Device, Seed, given, option
from d3gu_ext.cli.status import show_status


def experiment(
    data: options.LabelledData,
    out: Annotated[Path, option("DIR", "The run folder. Give it again to go on with an interrupted run.")],
    source: options.Source = None,
    targets: options.Targets = None,
    lists: options.Lists = None,
    from_run: options.FromRun = None,
    recipe: options.Recipe = None,
    backbone: options.Backbone = None,
    sampler: options.Sampler = None,
    loss: options.Loss = None,
    objective: options.Objective = None,
    propagation: options.Propagation = None,
    budget: options.Budget = None,
    stages: options.Stages = None,
    seed: Seed = None,
    device: Device = None,
    skip_broken: options.SkipBroken = None,
    config: options.Config = None,
) -> None:
    """Pretrain, then pick, label and train in stages, with the targets' labels hidden until they are picked."""
    d3.experiment(**given(**locals()))  # the options are named as its arguments
    show_status(d3.Run.open(out))


def demo(
    out: Annotated[Path, option("DIR", "Where the images and the run go.", True)] = Path("d3gu-demo"),
    seed: Seed = None,
    device: Device = None,
) -> None:
    """Run the whole loop on handwritten digits with a small network. Needs no download."""
    from d3gu_ext.runs.demo import demo

    demo(out, **given(seed=seed, device=device))
    show_status(d3.Run.open(out / "run"))
    data, config, other = (shlex.quote(str(out / name)) for name in ("data", "settings.yaml", "random"))
    echo(
        f"To compare with random picks:\n  d3gu-run experiment {data} --config {config} --sampler random --out {other}"
    )
