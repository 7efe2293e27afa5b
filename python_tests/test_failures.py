"""Runs that diverge or run out of memory, and folders with links: each message's advice is followed as it stands."""

import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
import yaml
from image_folders import QUICK, files_in, write_domains
from jobs import start, stored, true_labels, write_labels
from typer.testing import CliRunner

import d3gu_ext as d3
from d3gu_ext.cli.app import app
from d3gu_ext.data.errors import DivergenceError, InputError
from d3gu_ext.training.trainer import Trainer

DATA, RUN = Path("data"), Path("my run")


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_domains(DATA)


def d3gu_run(arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def follow(result):
    assert result.exit_code == 1
    return d3gu_run(result.stderr.splitlines()[-1].removeprefix("  d3gu-run "))


@pytest.mark.parametrize("rate", [0.1, 1e12])  # with the first, the loss explodes but stays finite
def test_a_diverging_experiment_keeps_its_last_good_checkpoint_and_says_what_to_set(rate):
    settings = QUICK | {"stage_lr": rate, "stage_steps": 60, "stages": 1, "checkpoint_minutes": 0}
    with pytest.raises(DivergenceError, match="diverged in stage 1") as error:
        d3.experiment(DATA, out=RUN, **settings)
    assert "has not finished its last stage" in d3gu_run(f"status '{RUN}'").stdout
    assert len(d3.Run.open(RUN).predict(DATA / "shop")) == 9
    for path in (RUN / "checkpoints").iterdir():
        assert all(tensor.isfinite().all() for tensor in safetensors.torch.load_file(path).values())
    advice = yaml.safe_load(str(error.value).splitlines()[-1])
    assert d3.experiment(DATA, out="again", **settings | advice).stages[1].accuracy == 100


@pytest.mark.parametrize("rate", ["pretrain_lr", "stage_lr"])
def test_a_diverging_job_goes_on_with_its_labels_as_if_it_had_begun_with_the_lower_rate(rate):
    Path("settings.yaml").write_text(yaml.safe_dump(QUICK | {rate: 100, "checkpoint_minutes": 0}))
    labels = {"shop/red/02.png": "red"}
    result = d3gu_run(f"start data --config settings.yaml --labels {write_labels(Path('a.csv'), labels)} --out '{RUN}'")
    sound = start(DATA, "sound", labels=labels, **{rate: 0.01})
    if rate == "stage_lr":
        labels |= true_labels(DATA, sound.picks)
        sound.add_labels(labels)
        sound.advance()
        result = d3gu_run(f"continue '{RUN}' --labels {write_labels(Path('b.csv'), labels)}")
    assert list(RUN.glob("checkpoints/*-unfinished.safetensors"))
    assert follow(result).exit_code == 0
    assert stored(d3.Run.open(RUN)) == labels
    assert files_in(RUN / "checkpoints") == files_in(Path("sound/checkpoints"))


def test_a_job_that_runs_out_of_memory_goes_on_with_smaller_batches(monkeypatch):
    def take_step(trainer, take=Trainer.take_step):
        return torch.empty(2**60) if trainer._settings.source_batch > 4 else take(trainer)

    start(DATA, RUN, recipe="finetune").add_labels({"shop/red/02.png": "red"})
    monkeypatch.setattr(Trainer, "take_step", take_step)
    assert "Round 2 asks" in follow(d3gu_run(f"continue '{RUN}'")).stdout
    assert "cannot set seed; it can set pretrain_lr" in d3gu_run(f"continue '{RUN}' --set seed=1").stderr


@pytest.mark.parametrize("name", ["checkpoints", "round-1", "round-2", "labels.json", "results.json", ".lock"])
def test_no_link_leads_out_of_a_run_folder(name):
    start(DATA, RUN).add_labels({"shop/red/02.png": "red"})
    (RUN / "round-2").mkdir()
    Path("elsewhere").mkdir()
    (RUN / name).symlink_to(Path("..", shutil.move(RUN / name, "elsewhere")))
    before = files_in(Path("elsewhere"))
    with pytest.raises(InputError, match=f"{name} is a link that leads out of my run"):
        d3.Run.open(RUN).advance()
    assert files_in(Path("elsewhere")) == before
    (RUN / name).unlink()
    shutil.move(Path("elsewhere", name), RUN)
    Path("link to all of it").symlink_to(RUN)
    d3.Run.open("link to all of it").advance()


def test_no_link_leads_out_of_a_comparison():
    for folder in ("table/pretraining", "elsewhere"):
        Path(folder).mkdir(parents=True)
    Path("table/runs").symlink_to("../elsewhere")
    settings = {name: value for name, value in QUICK.items() if name != "source"}
    with pytest.raises(InputError, match="runs is a link"):
        d3.compare(DATA, out="table", sources=["studio"], seeds=[0], **settings)
    assert not list(Path("elsewhere").iterdir())
