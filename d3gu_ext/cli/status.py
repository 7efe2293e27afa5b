"""Where a run stands and what to do next, as every command that trains ends by saying."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from d3gu_ext.cli.messages import echo
from d3gu_ext.data import ranks
from d3gu_ext.data.errors import count

if TYPE_CHECKING:
    from d3gu_ext import Run
    from d3gu_ext.report.results import JobResults


@ranks.first_only
def show_status(run: "Run") -> None:
    from rich.console import Console

    from d3gu_ext.report.results import Results
    from d3gu_ext.report.table import job_table, results_table

    results = run.results
    if not results.stages:
        echo(f"{run.folder} has not finished its first stage. If it was stopped, run its command again.")
    elif isinstance(results, Results):
        Console().print(results_table(results))
        echo(f"Results, picks and checkpoints are in {run.folder}")
        if not run.is_ready:
            echo("It has not finished its last stage. If it was stopped, run its command again.")
    else:
        Console().print(job_table(results))
        echo("\n".join([*_state(run, results), *_next_steps(run)]))


def _state(run: "Run", results: "JobResults") -> Iterator[str]:
    from d3gu_ext.labelling.records import DISPUTED, SKIP, UNUSABLE

    labels, last = Counter(label.label for label in run.labels), results.stages[-1]
    words = {SKIP: "skipped", UNUSABLE: "unusable", DISPUTED: "disputed"}
    if others := [f"{labels[label]:,} {word}" for label, word in words.items() if labels[label]]:
        yield f"Without a label: {', '.join(others)}."
    if not (last.audit_size or last.validation):
        size = min(50, last.images // 2)
        yield f"Accuracy is unknown. To measure it, continue with --audit {size} or --validation DIR."
    yield from last.audit_warnings()


def _next_steps(run: "Run") -> Iterator[str]:
    folder, files = shlex.quote(str(run.folder)), run.folder / f"round-{run.round}"
    if not run.is_ready:
        yield f"To train on the stored answers and get the next round:\n  d3gu-run continue {folder}"
        return
    if picks := run.picks:
        audit = sum(pick.purpose == "audit" for pick in picks)
        share = f", {audit:,} of them for the audit" if audit else ""
        yield f"Round {run.round} asks for {count(len(picks), 'image')}{share}. Either"
        yield f"  open {files / 'label.html'} in a browser,"
        yield f"  fill the column label of {files / 'picks.csv'}, or"
        yield f"  import {files / 'label-studio.json'} into Label Studio, with label-studio.xml as its config."
        yield f"Then:\n  d3gu-run continue {folder} --labels FILE"
    else:
        yield "No image is left to ask for."
    if run.round > 1 or not picks:
        yield f"To use the model:\n  d3gu-run predict {folder} IMAGES --out predictions.csv"
        yield f"  d3gu-run export {folder} --out model.onnx"
