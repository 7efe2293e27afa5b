"""The commands and the code of docs/labelling.md, as they stand there, with a small backbone for the default one."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import colour_of, read_csv, write_csv, write_job_data
from manual import ROOT, blocks
from torch import nn
from typer.testing import CliRunner

from d3gu_ext.cli.app import app
from d3gu_ext.training import backbones


def shell(block):
    results = [CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False) for line in block.splitlines()]
    assert [result.exit_code for result in results] == [0] * len(results)
    return results[-1].stdout


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        backbones, "_from_timm", lambda name, size: nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten())
    )
    write_job_data(tmp_path / "data", size=36)


def test_the_commands(monkeypatch, capsys):
    starting, continuing, using = blocks("labelling", "sh")
    said = shell(starting)
    assert "Round 1 asks for 50 images, 20 of them for the audit" in said and "d3gu-run continue run --labels" in said
    rows = read_csv(Path("run/round-1/picks.csv"))
    write_csv(Path("round-1.csv"), [row | {"label": colour_of(Path("data", row["path"]))} for row in rows])
    assert re.search(r"1 +all +72 +30 +0 \(0\.0%\) +100\.0 \(84-100\) n=20", shell(continuing))
    shell(using)
    predictions = {row["path"]: row["class"] for row in read_csv(Path("shop.csv"))}
    assert len(predictions) == 36 and predictions == {path: colour_of(Path("data/shop", path)) for path in predictions}

    exec(blocks("labelling", "python")[0], {})
    assert capsys.readouterr().out.startswith("green ")

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    program = [sys.executable, "-X", "importtime", "-c", "from d3gu_ext.cli import main; main()"]
    status = subprocess.run([*program, "status", "run"], capture_output=True, text=True)
    assert "Round 2 asks for 22 images" in status.stdout and not re.search(r"\| +torch\n", status.stderr)


def test_the_python_calls(capsys):
    exec(blocks("labelling", "python")[1], {"input": lambda prompt: colour_of(Path("data", prompt.partition(",")[0]))})
    assert capsys.readouterr().out.startswith("0 Prediction(path='0.jpg', label='blue'")
