"""The program and its list of commands."""

import typer

from d3gu_ext.cli.bench import bench
from d3gu_ext.cli.check import check
from d3gu_ext.cli.compare import compare
from d3gu_ext.cli.deployment import export, predict
from d3gu_ext.cli.experiment import demo, experiment
from d3gu_ext.cli.labelling import continue_, start, status
from d3gu_ext.cli.messages import plain_errors
from d3gu_ext.cli.report import report
from d3gu_ext.cli.select import select

_WHAT_TO_TRY = """\
d3gu-run picks the few images worth labelling, and trains one classifier for many domains. Try:

  d3gu-run demo                                      the whole loop on built-in images; no download
  d3gu-run start DATA --source NAME --out DIR        pick images of your own for you to label
  d3gu-run experiment DATA --source NAME --out DIR   simulate that on labelled images, in DATA/<domain>/<class>/
  d3gu-run compare DATA --out DIR --samplers all     many such experiments, as one table
  d3gu-run select FEATURES.npy --budget N            pick rows of your own features
  d3gu-run bench                                     time the sampler on this machine
  d3gu-run check                                     test the kernels on this GPU

Add --help to any of them for its options."""

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for command in (demo, start, continue_, status, report, predict, export, experiment, compare, select, bench, check):
    app.command(command.__name__.removesuffix("_"))(plain_errors()(command))


@app.callback(invoke_without_command=True)
def _without_command(context: typer.Context) -> None:
    """Multi-target active domain adaptation: one classifier for many domains, and the few images worth labelling."""
    if context.invoked_subcommand is None:
        typer.echo(_WHAT_TO_TRY)
