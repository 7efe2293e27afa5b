"""The examples of docs/drop-in.md and examples/."""

import re
import runpy
import shlex

from manual import ROOT, blocks, text_of
from typer.testing import CliRunner

from d3gu_ext.cli.app import app

DANN = ROOT / "examples/dann.py"


def test_the_pages_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("drop-in", "python")), names := {})
    assert len(set(names["to_label"])) == 20

    commands = re.findall(r"^d3gu-run (.*)", text_of("drop-in"), re.M)
    outputs = [CliRunner().invoke(app, [*shlex.split(command), "--device=cpu"]).stdout.split() for command in commands]
    assert [len(set(rows)) for rows in outputs] == [20] * 3
    assert list(map(int, outputs[-1])) == names["selection"].indices.tolist()


def test_the_dann_loop_gains_from_its_picks(capsys):
    labelled = runpy.run_path(str(DANN))["labelled"]
    first, *_, last = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert len(labelled.unique()) == 90 and last > first + 20


def test_the_page_shows_the_lines_that_the_dann_loop_gained():
    marked = [line.split("#")[0].strip() for line in DANN.read_text("utf-8").splitlines() if "  # d3gu" in line]
    shown = [line.split("#")[0].strip() for line in blocks("drop-in", "py")[0].splitlines()]
    assert len(marked) == 11 and set(shown) <= set(marked)
