"""The commands `experiment` and `demo`. An option left at None is for the config file or the recipe to decide."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from d3gu_ext.cli.messages import plain_errors

if TYPE_CHECKING:
    from d3gu_ext.report.results import Results


def _option(metavar: str, help: str, default: str | bool = False) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=default)


Seed = Annotated[int | None, _option("N", "Decides every random choice.", "0")]
Device = Annotated[str | None, _option("NAME", "cpu, cuda, cuda:1 or mps.", "the best there is")]


def experiment(
    data: Annotated[Path, typer.Argument(help="A folder per domain with a folder per class, or list files.")],
    out: Annotated[Path, _option("DIR", "The run folder. Give it again to go on with an interrupted run.")],
    source: Annotated[str | None, _option("NAME", "The labelled domain. Required, here or in --config.")] = None,
    targets: Annotated[str | None, _option("A,B", "The domains to adapt to.", "all others")] = None,
    recipe: Annotated[str | None, _option("NAME", "frozen, finetune or paper.", "frozen")] = None,
    backbone: Annotated[str | None, _option("NAME", "A timm model, or a weights file.", "the recipe's")] = None,
    sampler: Annotated[str | None, _option("NAME", "Such as random or clue, or module:function.", "gu-kmeans")] = None,
    loss: Annotated[str | None, _option("NAME", "decomposed, all-way, binary or none.", "decomposed")] = None,
    budget: Annotated[int | None, _option("N", "Images to label in each stage.", "30")] = None,
    stages: Annotated[int | None, _option("N", "Rounds of picking and training after the pretraining.", "4")] = None,
    seed: Seed = None,
    device: Device = None,
    skip_broken: Annotated[bool | None, typer.Option("--skip-broken", help="Leave out unreadable images.")] = None,
    config: Annotated[Path | None, _option("FILE", "YAML with any of the settings; options override it.")] = None,
) -> None:
    """Pretrain, then pick, label and train in stages, with the targets' labels hidden until they are picked."""
    options = _given(
        source=source,
        targets=targets,
        recipe=recipe,
        backbone=backbone,
        sampler=sampler,
        loss=loss,
        budget=budget,
        stages=stages,
        seed=seed,
        device=device,
        skip_broken=skip_broken,
    )
    with plain_errors():
        from d3gu_ext import runs

        _show(runs.experiment(data, out=out, config=config, **options), out)


def demo(
    out: Annotated[Path, _option("DIR", "Where the images and the run go.", True)] = Path("d3gu-demo"),
    seed: Seed = None,
    device: Device = None,
) -> None:
    """Run the whole loop on handwritten digits with a small network. Needs no download."""
    with plain_errors():
        from d3gu_ext.runs.demo import demo

        _show(demo(out, **_given(seed=seed, device=device)), out / "run")
    data, config, other = (shlex.quote(str(out / name)) for name in ("data", "settings.yaml", "random"))
    typer.echo(
        f"To compare with random picks:\n  d3gu-run experiment {data} --config {config} --sampler random --out {other}"
    )


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _show(results: "Results", folder: Path) -> None:
    from rich.console import Console

    from d3gu_ext.report.table import results_table

    Console().print(results_table(results))
    typer.echo(f"Results, picks and checkpoints are in {folder}")
