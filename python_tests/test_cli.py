"""`d3gu-run` as a user meets it."""

import json
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from image_folders import QUICK, files_in, write_domains, write_image
from typer.testing import CliRunner

import d3gu_ext
from d3gu_ext.cli.app import app

PROGRAM = [sys.executable, "-c", "from d3gu_ext.cli import main; main()"]


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(d3gu_ext.__file__).parents[1]))
    monkeypatch.chdir(tmp_path)
    write_domains(tmp_path / "data", studio=18, **{"[bold]:cat:": 9})
    Path("quick.yaml").write_text(yaml.safe_dump(QUICK))


def d3gu_run(arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_without_a_command_it_says_what_to_try():
    result = d3gu_run("")
    assert result.exit_code == 0 and "d3gu-run demo" in result.stdout


@pytest.mark.parametrize("arguments", [["--help"], ["experiment", "--help"], ["continue", "--help"]])
def test_help_loads_nothing_heavy(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0 and "Usage" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "numpy", "PIL"}


def test_an_experiment_says_what_it_found_and_ends_with_a_table():
    result = d3gu_run("experiment data --out run --config quick.yaml --budget 4 --stages 1")
    assert result.exit_code == 0
    assert result.stderr.startswith("Source studio: 18 images, 3 of 3 classes\nTarget [bold]:cat:: 9 images")
    last = json.loads(Path("run/results.json").read_text())["stages"][1]
    accuracy, unpicked = f"{last['accuracy']:.1f}", f"{last['accuracy_unpicked']:.1f}"
    rows = [line.split() for line in result.stdout.splitlines()]
    assert ["stage", "labels", "[bold]:cat:", "mean", "mean,", "unpicked"] in rows
    assert ["1", "4", accuracy, "(+4)", accuracy, unpicked] in rows
    assert d3gu_run("status run").stdout == result.stdout


def test_a_job_takes_its_options_and_says_what_to_do_in_words_for_the_shell():
    Path("mine.csv").write_text("path,label\n00.png,purple\n01.png,skip")
    write_image(Path(), "check/purple/1.png")
    options = "--labels mine.csv --add-class purple --validation check"
    assert d3gu_run(f"start data --config quick.yaml {options} --out 'my run'").exit_code == 0
    Path("data").rename("moved")
    result = d3gu_run("continue 'my run' --data moved --budget 2 --audit 1")
    assert "Round 2 asks for 3 images, 1 of them for the audit" in result.stdout
    assert "d3gu-run continue 'my run' --labels FILE" in result.stdout and "1 skipped" in result.stdout
    assert re.search(r"\[bold\]:cat: +9 +1 ", result.stdout) and "n=1" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("experiment nowhere --source studio --out run", "the data folder nowhere does not exist"),
        ("experiment data --out run", "--source is required"),
        ("experiment data --source studio --targets [/x] --out run", "unknown domain '[/x]'"),
        ("experiment data --source studio --out run", "the budget of 30 is above the pool of 9 target images"),
        ("experiment data --source studio --loss mmd --out run", "got 'mmd'"),
        ("experiment data --config quick.yaml --out quick.yaml", "quick.yaml is a file"),
        ("start data --config quick.yaml --labels quick.yaml --out run", "quick.yaml needs a header"),
        ("continue data", "data is not a run folder"),
        ("predict nowhere data --out a.csv", "nowhere is not a run folder"),
        ("demo --device tpu", "device 'tpu' is not available"),
        ("demo --out data", "data exists and is not the demo's folder"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(tmp_path, arguments, message):
    before = files_in(tmp_path)
    result = d3gu_run(arguments)
    assert result.exit_code == 2
    assert message in result.output and len(result.output.splitlines()) == 1
    assert files_in(tmp_path) == before


def on_a_full_gpu(*arguments, **options):
    raise torch.OutOfMemoryError


@pytest.mark.parametrize("exhaust", [on_a_full_gpu, lambda *_, **__: torch.empty(2**60), lambda *_, **__: bytes(2**60)])
@pytest.mark.parametrize(
    ("arguments", "function"),
    [
        ("select pool.npy --budget 2", "runs.stored_pool.select"),
        ("bench --rows 9 --budget 2", "bench.throughput.select"),
        ("experiment data --config quick.yaml --out run", "training.trainer.Trainer.take_step"),
    ],
)
def test_every_command_ends_alike_when_memory_runs_out(monkeypatch, arguments, function, exhaust):
    np.save("pool.npy", np.eye(4))
    monkeypatch.setattr(f"d3gu_ext.{function}", exhaust)
    result = d3gu_run(arguments)
    assert result.exit_code == 1 and "Error: out of memory. Free some" in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_process_goes_on_to_the_result_of_an_unbroken_one(stop):
    Path("slow.yaml").write_text(yaml.safe_dump(QUICK | {"stage_steps": 100, "checkpoint_minutes": 0}))
    command = "experiment data --config slow.yaml --out"
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    arguments = [*PROGRAM, *command.split(), "run"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as process:
        next(line for line in process.stderr if line.startswith("Stage 0"))
        process.send_signal(signal.Signals[stop])
        last_words = process.stderr.read()
    if stop == "SIGINT":
        assert process.returncode == 130
        assert last_words.endswith(f"run the same command again:\n  d3gu-run {command} run\n")
    assert d3gu_run(f"{command} run").exit_code == d3gu_run(f"{command} unbroken").exit_code == 0
    assert files_in(Path("run")) == files_in(Path("unbroken"))


def test_the_demo_gains_five_points_from_its_labels_and_is_an_ordinary_experiment():
    assert d3gu_run("demo").exit_code == 0
    stages = json.loads(Path("d3gu-demo/run/results.json").read_text())["stages"]
    assert stages[-1]["accuracy_unpicked"] >= stages[0]["accuracy"] + 5
    assert len({path.name for path in Path("d3gu-demo/data").rglob("*.png")}) == 1797  # no digit is in two domains
    again = d3gu_run("experiment d3gu-demo/data --config d3gu-demo/settings.yaml --out d3gu-demo/run")
    assert again.exit_code == 0 and "has finished stage 4 already" in again.stderr
