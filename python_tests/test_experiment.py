"""Whole experiments on small data: what they write, what they refuse, and what they may not know."""

import copy
import csv
import hashlib
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from image_folders import QUICK, files_in, write_domains, write_image
from torch import nn

import d3gu_ext as d3
from d3gu_ext.data import strong
from d3gu_ext.data.domains import find_dataset
from d3gu_ext.data.errors import InputError
from d3gu_ext.runs import folder
from d3gu_ext.runs.oracle import score
from d3gu_ext.samplers import SAMPLERS
from d3gu_ext.training.trainer import Trainer

RECIPES = ["frozen", "finetune", "paper"]
DIANA = {"sampler": "diana", "objective": "diana", "consistency_sets": "cc+uc+ui+ci"}
ACCELERATOR = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None


@pytest.fixture
def data(tmp_path):
    return write_domains(tmp_path / "data")


def run(data, out, **settings):
    return d3.experiment(data, out=out, **QUICK | settings)


class CountingBackbone(nn.Module):
    images_seen = 0

    def forward(self, images):
        CountingBackbone.images_seen += int(images[:, 0, 0, 0].count_nonzero())  # the trial image starts with a zero
        return images.mean(dim=(2, 3))


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param(ACCELERATOR, marks=pytest.mark.skipif(not ACCELERATOR, reason="needs a GPU"))]
)
def test_a_run_learns_colours_and_records_each_round(data, out, recipe, device):
    returned = run(data, out, recipe=recipe, device=device, pretrain_steps=40, pretrain_lr=0.01)
    results = json.loads((out / "results.json").read_text())
    assert results == returned.model_dump()
    stages = results["stages"]
    assert [stage["labels"] for stage in stages] == [0, 3, 6]
    assert stages[2]["accuracy"] == stages[2]["accuracy_unpicked"] == 100
    assert len({*stages[1]["picks"], *stages[2]["picks"]}) == 6
    for number in (1, 2):
        with (out / f"round-{number}/picks.csv").open() as file:
            picks = list(csv.DictReader(file))
        labels = json.loads((out / f"round-{number}/labels.json").read_text())["labels"]
        assert list(picks[0]) == ["path", "domain", "suggestion", "confidence", "label", "sample_id"]
        for path, pick, label in zip(stages[number]["picks"], picks, labels, strict=True):
            domain, colour, _ = path.split("/")
            assert (pick["path"], pick["domain"], pick["suggestion"], pick["label"]) == (path, domain, colour, "")
            assert label == {
                "path": path,
                "label": colour,
                "sha256": hashlib.sha256((data / path).read_bytes()).hexdigest(),
            }
    assert sorted(path.name for path in (out / "checkpoints").iterdir()) == [f"stage-{n}.safetensors" for n in range(3)]


def test_accuracy_is_the_plain_mean_over_targets_with_and_without_the_picks(tmp_path):
    dataset = find_dataset(write_domains(tmp_path, s=2, t=4, u=2), "s")
    predictions = np.array([sample.label for sample in dataset.samples])
    predictions[2:5] = (predictions[2:5] + 1) % 3  # t, rows 2 to 5, has one right; u has both
    result = score(dataset, predictions, labelled=[2, 5, 6], picks=[2, 5])
    assert (result.labels, result.accuracy, result.accuracy_unpicked) == (3, 62.5, 50)
    assert result.domains["t"].model_dump() == {"accuracy": 25, "accuracy_unpicked": 0, "picked": 2}
    assert result.domains["u"].model_dump() == {"accuracy": 100, "accuracy_unpicked": 100, "picked": 0}


@pytest.mark.parametrize(
    "settings",
    [
        *({"sampler": sampler} for sampler in SAMPLERS),
        *({"loss": loss} for loss in ("binary", "all-way", "none")),
        *({"objective": objective} for objective in ("diana", "mme", "shot")),
        {"objective": "diana", "sampler": "diana", "recipe": "finetune", "loss": "binary", "bottleneck": 0},
        {"targets": ["street"]},
        {"n_init": 3, "subsample": 5},
        {"recipe": "finetune", "precision": "bf16"},
        {"precision": "bf16"},
        {"device": torch.device("cpu")},
    ],
    ids=str,
)
def test_every_way_of_running_picks_new_target_images(data, out, settings):
    picks = [path for stage in run(data, out, **settings).stages for path in stage.picks]
    assert len(set(picks)) == 6
    assert {path.split("/")[0] for path in picks} <= set(settings.get("targets", ["shop", "street"]))


def test_a_shrinking_pool_ends_with_a_short_round(tmp_path, out, capsys):
    stages = run(write_domains(tmp_path / "data", studio=9, a=5, b=5), out, stages=6).stages
    assert [len(stage.picks) for stage in stages] == [0, 3, 3, 3, 1]
    assert len({path for stage in stages for path in stage.picks}) == 10
    assert stages[-1].accuracy_unpicked is None
    assert "Round 4 is short: only 1 image" in capsys.readouterr().err


def test_domains_smaller_than_a_batch_train_on_one_label(tmp_path, out):
    data = write_domains(tmp_path / "data", studio=9, a=3, b=1)
    assert [stage.labels for stage in run(data, out, recipe="finetune", target_batch=8, budget=1).stages] == [0, 1, 2]


def test_skipped_images_and_test_images_are_never_picked(tmp_path, out):
    data = write_domains(tmp_path / "data", studio=9)
    pool = {f"t/train/red/{number}.png" for number in range(3)}
    for name in [*pool, "t/test/red/3.png"]:
        write_image(data, name)
    (data / "t/train/red/broken.png").touch()
    assert {path for stage in run(data, out, skip_broken=True).stages for path in stage.picks} == pool


@pytest.mark.parametrize(
    "settings", [{"propagation": True}, {"recipe": "finetune"}, DIANA | {"optimiser": "adam"}], ids=str
)
def test_a_run_stopped_after_every_single_write_ends_as_an_unbroken_one(data, tmp_path, out, monkeypatch, settings):
    run(data, tmp_path / "unbroken", **settings, checkpoint_minutes=0)
    write, take_step, steps = folder.write_atomically, Trainer.take_step, []

    def write_and_stop(path, content):
        # A stage's weights, and what a round has beside its questions, count only once a later file is written.
        again = "unfinished" not in path.name and path.exists() and path.read_bytes() == content
        write(path, content)
        if not again:
            raise KeyboardInterrupt

    monkeypatch.setattr(folder, "write_atomically", write_and_stop)
    monkeypatch.setattr(Trainer, "take_step", lambda trainer: steps.append(take_step(trainer)))
    for _ in range(40):
        try:
            run(data, out, **settings, checkpoint_minutes=0)
            break
        except KeyboardInterrupt:
            pass
    assert len(steps) == 6 + 5 + 5
    assert files_in(out) == files_in(tmp_path / "unbroken")


def test_a_finished_run_takes_more_stages_with_its_data_moved(data, tmp_path, out):
    run(data, tmp_path / "unbroken")
    run(data, out, stages=0)
    run(shutil.move(data, tmp_path / "moved"), out)
    assert files_in(out) == files_in(tmp_path / "unbroken")


def test_another_seed_gives_another_run(data, tmp_path):
    first, second = (run(data, tmp_path / str(seed), seed=seed, sampler="random") for seed in (0, 1))
    assert first.stages[1].picks != second.stages[1].picks


def test_images_are_encoded_once_for_all_runs(data, monkeypatch, cache):
    monkeypatch.setattr(CountingBackbone, "images_seen", 0)
    run(data, data / "first", backbone=CountingBackbone())
    run(data, data / "runs/second", backbone=CountingBackbone(), source="shop")
    assert CountingBackbone.images_seen == 18 + 9 + 12
    write_image(data, "shop/red/new.png")
    run(data, data / "runs/third", backbone=CountingBackbone())
    assert CountingBackbone.images_seen == 18 + 9 + 12 + 1
    assert [path.name for path in cache.iterdir()] == ["features"]


def test_only_the_rows_of_the_consistency_set_get_strong_views_and_only_once(data, out, monkeypatch):
    settings = DIANA | {"backbone": CountingBackbone(), "stages": 1, "budget": 1, "strong_views": 3}
    run(data, out, **settings | {"stages": 0})
    images = []
    monkeypatch.setattr(strong, "strong_views", lambda pixels, size, seeds: images.extend(seeds) or pixels[:, 2:, 2:])
    run(data, out, **settings)
    run(data, out.with_name("again"), **settings)
    wanted = {path for paths in json.loads((out / "round-1/sets.json").read_text())["sets"].values() for path in paths}
    assert 0 < len(set(images)) == len(images) == 3 * len(wanted) < 3 * 20


def test_the_results_say_how_many_picks_were_wrong_and_how_the_pool_was_divided(data, out):
    stages = run(data, out, **DIANA, pretrain_steps=1, pretrain_lr=1e-9, budget=10, stages=1).stages
    with (out / "round-1/picks.csv").open() as file:
        wrong = sum(pick["suggestion"] != pick["path"].split("/")[1] for pick in csv.DictReader(file))
    assert stages[1].pick_error == 10 * wrong > 0
    assert sum(stages[1].diagnostics.categories.values()) == 21
    assert stages[0].pick_error is stages[0].diagnostics is None


def test_a_backbone_whose_code_changed_is_encoded_again(data, tmp_path, monkeypatch, cache):
    run(data, tmp_path / "first", backbone=CountingBackbone(), stages=0)
    monkeypatch.setattr(CountingBackbone, "forward", lambda self, images: images.amax(dim=(2, 3)))
    run(data, tmp_path / "second", backbone=CountingBackbone(), stages=0)
    assert len(list((cache / "features").iterdir())) == 2


def test_names_that_look_like_formulas_stay_text_in_a_spreadsheet(tmp_path, out):
    run(write_domains(tmp_path / "data", **{"studio": 18, "=1+1": 9}), out, stages=1)
    with (out / "round-1/picks.csv").open() as file:
        assert {(row["domain"], row["path"][:6]) for row in csv.DictReader(file)} == {("'=1+1", "'=1+1/")}


def test_the_callers_default_type_changes_nothing(data, out, tmp_path):
    torch.set_default_dtype(torch.float64)
    try:
        results = run(data, out)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert results == run(data, tmp_path / "plain")


def test_a_cache_that_is_a_file_is_refused_before_anything_is_written(data, out, cache):
    cache.write_text("")
    with pytest.raises(ValueError, match="cannot write the cache"):
        run(data, out)
    assert not out.exists()


def test_the_callers_module_and_random_state_are_left_alone(data, out):
    backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten())
    weights = copy.deepcopy(backbone.state_dict())
    states = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    with torch.inference_mode():
        run(data, out, recipe="finetune", backbone=backbone)
    assert states == (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate())
    assert backbone.training and backbone[0].weight.grad is None
    torch.testing.assert_close(backbone.state_dict(), weights, rtol=0, atol=0)
    trained = safetensors.torch.load_file(out / "checkpoints/stage-0.safetensors")
    assert not torch.equal(trained["backbone.0.weight"], weights["0.weight"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"source": "dslr"}, "unknown domain 'dslr'"),
        ({"budget": 22}, "budget of 22 is above the pool of 21"),
        ({"subsample": 2}, "budget of 3 is above the subsample of 2"),
        ({"sampler": "best"}, "sampler must be one of .*gu-kmeans, .* got 'best'"),
        ({"device": "cuda:99"}, "device 'cuda:99' is not available"),
        ({"objective": "shot", "bottleneck": 0}, "nothing would train"),
        ({"load_from": "model.pth"}, "needs the recipe finetune or paper"),
        ({"epochs": 3}, "unknown setting 'epochs'"),
        ({"config": "absent.yaml"}, "cannot read absent.yaml"),
        ({}, r"cannot read 1 image.*\n  shop/blue/00\.png: not an image"),
    ],
)
def test_bad_input_is_refused_with_nothing_written(data, tmp_path, out, settings, message):
    (data / "shop/blue/00.png").write_text("<html>")
    with pytest.raises(InputError, match=message):
        run(data, out, **settings)
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda data, out: None, {"seed": 1}, r"other settings \(seed 0, not 1\)"),
        (lambda data, out: None, {"backbone": nn.Sequential(nn.Tanh(), nn.Flatten())}, "backbone had other weights"),
        (lambda data, out: write_image(data, "shop/red/02.png", "yellow"), {}, "other images or labels"),
        (lambda data, out: (out / "run.json").unlink(), {}, "not a run folder, and holds checkpoints"),
        (lambda data, out: (out / "run.json").write_text('{"format": 2}'), {}, "of format 2"),
        (lambda data, out: (out / "run.json").write_text('{"name": "x"}'), {}, "another program's"),
    ],
)
def test_a_folder_that_holds_something_else_is_never_overwritten(data, out, change, settings, message):
    backbone = {"backbone": nn.Sequential(nn.Flatten())}
    run(data, out, stages=0, **backbone)
    change(data, out)
    before = files_in(out)
    with pytest.raises(InputError, match=message):
        run(data, out, **backbone | settings)
    assert files_in(out) == before


@pytest.mark.parametrize("name", ["checkpoints/stage-1.safetensors", "round-1/labels.json", "results.json"])
def test_a_damaged_file_of_the_run_is_named(data, out, name):
    run(data, out, stages=1)
    (out / name).write_text("x")
    with pytest.raises(InputError, match=rf"{Path(name).name} is .*damaged"):
        run(data, out)
