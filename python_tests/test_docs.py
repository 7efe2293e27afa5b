"""The manual's examples, run as they stand there, but on a few small images and for a few steps.

labelling.md, drop-in.md and official-code.md need more of a setting, and have tests of their own.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from image_folders import QUICK, write_domains
from jobs import colour_of, read_csv, write_csv, write_job_data
from manual import PAGES, ROOT, blocks, text_of
from torch import nn
from typer.main import get_command
from typer.testing import CliRunner

from d3gu_ext.cli.app import app
from d3gu_ext.training import backbones, recipes

SMALL = {name: value for name, value in QUICK.items() if name not in ("source", "backbone")} | {
    "pretrain_steps": 2,
    "stage_steps": 2,
}
# The last of two values counts.
SHORTER = {"compare": "--sources dslr --seeds 0 --stages 1", "bench": "--rows 60 --features 8 --classes 2 --budget 5"}


def shell_lines(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").replace(" && ", "\n").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def run(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{shlex.join(arguments)}: {result.output}"


@pytest.fixture
def _among_small_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pooling = nn.Sequential(nn.Conv2d(3, 16, 1), nn.AdaptiveAvgPool2d(4), nn.Flatten())
    monkeypatch.setattr(backbones, "_from_timm", lambda name, size: pooling)
    filled = recipes._filled
    monkeypatch.setattr(recipes, "_filled", lambda settings, values: filled(filled(settings, SMALL), values))
    monkeypatch.setattr("d3gu_ext.bench.measures._ENOUGH_SECONDS", 1e-9)
    write_domains(Path("office31"), amazon=21, dslr=12, webcam=21)
    write_domains(Path("targets"), shop=9)
    write_job_data(Path("data"))
    np.save("features.npy", torch.randn(200, 4).numpy())


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_every_command_and_script_exists_with_the_options_shown(page):
    for words in shell_lines(page):
        if words[0] in ("d3gu-run", "torchrun"):
            name, *arguments = words[words.index("d3gu_ext") + 1 if "d3gu_ext" in words else 1 :]
            get_command(app).commands[name].make_context(name, arguments)
    text = text_of(page)
    paths = re.findall(r"(?<![\w/~-])((?:benchmarks|scripts|examples|csrc|python_tests|d3gu_ext)/[\w/.]*\w)", text)
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", ["README", "accuracy", "comparisons", "diana", "experiments", "speed"])
@pytest.mark.usefixtures("_among_small_data")
def test_a_pages_commands_run_in_their_order(page):
    for program, *arguments in shell_lines(page):
        if program == "echo":
            Path(arguments[-1]).write_text(arguments[0])
        elif program == "d3gu-run" and arguments[0] != "demo":  # test_cli.py runs the demo
            if arguments[0] == "continue":
                rows = read_csv(Path(arguments[1], "round-1/picks.csv"))
                write_csv(Path(arguments[3]), [row | {"label": colour_of(Path("data", row["path"]))} for row in rows])
            run(*arguments, *([] if "features.npy" in arguments else SHORTER.get(arguments[0], "").split()))


@pytest.mark.usefixtures("_among_small_data")
def test_the_reports_commands_run():
    run("experiment", "office31", "--source", "dslr", "--out", "run")
    run("compare", "office31", "--out", "table", *SHORTER["compare"].split())
    for _, *arguments in shell_lines("report"):
        run(*arguments)
    assert Path("table.html").is_file()


@pytest.mark.parametrize("page", ["sampler", "diana", "architecture"])
def test_a_samplers_examples_run(page):
    exec("\n".join(blocks(page, "python")), names := {})
    assert len(names["selection"].indices.unique()) == 30


def test_the_readmes_python_runs():
    names = {"features": torch.randn(300, 8), "classifier": nn.Linear(8, 3), "discriminator": nn.Linear(8, 2)}
    exec(blocks("README", "python")[0], names)
    assert len(names["picks"].unique()) == len(names["labels"].unique()) == 100


@pytest.mark.usefixtures("_among_small_data")
def test_the_experiments_python_runs(capsys):
    exec(blocks("experiments", "python")[0], {})
    assert 0 <= float(capsys.readouterr().out.splitlines()[-1]) <= 100
