"""`d3gu-run bench`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from d3gu_ext.cli.options import Device, given, option

if TYPE_CHECKING:
    from d3gu_ext.bench.throughput import Throughput

_POOL = "office31, officehome, domainnet-50k or domainnet, which are made up; or a .npy or .safetensors file."


def _size(help: str, least: int = 1, most: int | None = None) -> Any:
    return typer.Option(metavar="N", min=least, max=most, help=help, show_default="the pool's")


def bench(
    pool: Annotated[str, typer.Argument(help=_POOL)] = "officehome",
    rows: Annotated[int | None, _size("Rows to make up.")] = None,
    features: Annotated[int | None, _size("Features of a row.", most=8192)] = None,
    classes: Annotated[int | None, _size("Classes of the classifier.", least=2, most=30_000)] = None,
    budget: Annotated[int | None, _size("Rows to pick.")] = None,
    method: Annotated[str | None, option("NAME", "The sampler.", "gu-kmeans; kmeans for a file")] = None,
    device: Device = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, in seconds and bytes.")] = False,
) -> None:
    """Time the sampler on this machine: rows per second, time per phase, peak memory and inertia."""
    from d3gu_ext.bench.throughput import measure_pool
    from d3gu_ext.training.devices import find_device

    sizes = given(rows=rows, dim=features, classes=classes, budget=budget)
    result = measure_pool(pool, find_device(device or "auto"), method, **sizes)
    if as_json:
        typer.echo(json.dumps(asdict(result), indent=2))
    else:
        _print_table(result)


def _print_table(result: "Throughput") -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table("", Column("", justify="right"), Column("", justify="right"), show_header=False)
    table.add_row("rows per second", f"{result.rows_per_second:,.0f}")
    table.add_row("a call, warm", _milliseconds(result.seconds))
    table.add_row("the first call", _milliseconds(result.first_call_seconds), end_section=True)
    for name, seconds in result.phases.items():
        table.add_row(name, _milliseconds(seconds), f"{seconds / sum(result.phases.values()):.0%}")
    table.add_section()
    if result.peak_bytes is not None:
        table.add_row("peak memory beyond the input", f"{result.peak_bytes / 2**20:,.1f} MiB")
    if result.inertia is not None:
        table.add_row("weighted inertia", f"{result.inertia:.6g}")
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{result.method} picks {result.budget:,} of {result.rows:,} × {result.features:,} ({result.pool})")
    console.print(f"{result.hardware}; {result.form} form", table)


def _milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:,.1f} ms"
