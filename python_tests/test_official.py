"""The official D³GU code's YAML files, lists and checkpoints, starting from the examples in docs/official-code.md."""

import re
import shlex
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from image_folders import CLASSES, QUICK, write_domains, write_lists
from manual import blocks, text_of
from official_files import save_checkpoint
from safetensors.torch import load_file
from torch import nn
from typer.testing import CliRunner

import d3gu_ext as d3
from d3gu_ext.cli.app import app
from d3gu_ext.data.errors import InputError
from d3gu_ext.runs.stored_comparison import read_comparison
from d3gu_ext.training import official_file
from d3gu_ext.training.backbones import small_cnn
from d3gu_ext.training.settings import parse_settings

PAGE, EXAMPLE = text_of("official-code"), blocks("official-code", "yaml")[0]
CONFIG, CHECKPOINT = Path("config/active.yaml"), Path("exps/pretrain/ckpt/last.pth")
SMALL = {
    "MODEL.BACKBONE.TYPE": None,
    "MODEL.NECK.OUTPUT_DIM": 8,
    "MODEL.DISCRIMINATOR.HIDDEN_DIMS": [6, 6],
    "TRAIN.NUM_EPOCH": 2,
    "TRAIN.BATCH_SIZE": 4,
    "TRAIN.TARGET.UNLABELED.BATCH_SIZE": 4,
    "SAMPLER.STAGE_BUDGET": 0.25,
    "SAMPLER.NUM_STAGE": 1,
}


@pytest.fixture(autouse=True)
def _in_a_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CONFIG.parent.mkdir()
    Path("data/office31").mkdir(parents=True)


@pytest.fixture
def images():
    """The lists number the classes against the order of their folders."""
    root = write_domains(Path("datasets/office31"), dslr=13, amazon=9, webcam=9)
    write_lists(root, relabel=lambda name, label: 2 - label)
    for file in root.glob("*.txt"):
        file.rename(Path("data/office31") / file.name)
    Path("data/office31/classes.txt").write_text("\n".join(reversed(CLASSES)))
    Path("data/office31/mapping.json").write_text("{}")
    return root


@pytest.fixture
def pretrained():
    parts = small_cnn(), nn.Linear(1024, 8), nn.Linear(8, 3), d3.nn.Discriminator(8, 2, hidden=6)
    save_checkpoint(CHECKPOINT, *parts)
    return nn.ModuleDict(zip(("backbone", "bottleneck", "classifier", "discriminator"), parts, strict=True))


def write_config(changes):
    """The page's example, with dotted keys set, or for None removed."""
    content = yaml.safe_load(EXAMPLE)
    for key, value in changes.items():
        *groups, name = key.split(".")
        group = reduce(lambda parent, child: parent.setdefault(child, {}), groups, content)
        group.pop(name) if value is None else group.update({name: value})
    CONFIG.write_text(yaml.safe_dump(content))


def read(changes=None, **given):
    if changes is not None:
        write_config(changes)
    notes = []
    return parse_settings(given, CONFIG, notes.append).model_dump(exclude_unset=True), "".join(notes)


def test_an_active_file():
    assert read({})[0] == {
        **{"recipe": "paper", "seed": 777, "source": "dslr", "targets": ["amazon", "webcam"]},
        **{"lists": str(Path("data/office31").absolute()), "load_from": None},
        **{"backbone": "resnet50.tv_in1k", "bottleneck": 256, "hidden": 512, "loss": "decomposed", "alpha": 1},
        **{"source_batch": 64, "target_batch": 32, "labelled_batch": 8, "stage_epochs": 336, "stage_lr": 0.0003},
        **{"optimiser": "sgd", "weight_decay": 0.0005, "backbone_lr_scale": 0.1},
        **{"sampler": "gu-kmeans", "budget": 30, "stages": 4, "beta": 4},
        **{"subsample": 50_000, "n_init": 10},
    }


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"SAMPLER": None}, {"stages": 0, "pretrain_epochs": 336, "pretrain_lr": 0.0003, "stage_lr": None}),
        ({"MODEL.DISCRIMINATOR.OUTPUT_DIM": 3}, {"loss": "all-way"}),
        ({"MODEL.DISCRIMINATOR.OUTPUT_DIM": 2}, {"loss": "binary"}),
        ({"MODEL.DISCRIMINATOR.OUTPUT_DIM": 3, "DATASET.TARGET.DOMAIN_NAMES": ["webcam"]}, {"loss": "decomposed"}),
        ({"LOSS": None, "RANDOM_SEED": None, "TRAIN.TARGET": None}, {"alpha": 0.5, "seed": 888, "target_batch": 8}),
        ({"SAMPLER.USE_WEIGHT_RESCALE": False}, {"beta": 1}),
        ({"SAMPLER.TYPE": "target-combined_clue_sampler"}, {"sampler": "clue", "temperature": 0.1}),
        ({"SAMPLER.STAGE_BUDGET": 0.02}, {"budget_share": 0.02, "budget": None}),
        ({"SAMPLER.TYPE": "target-combined_kmeans_sampler"}, {"sampler": "kmeans", "subsample": None}),
        ({"SAMPLER.TYPE": "target-combined_danngrad_sampler"}, {"sampler": "gu"}),
        (
            {"SAMPLER.TYPE": "target-combined_danngrad_sampler", "SAMPLER.DANN.AGG": "cls-grad-scale"},
            {"sampler": "gu-cls"},
        ),
        ({"SOLVER.OPTIMIZER": "adam", "SOLVER.LR": "1e-5"}, {"optimiser": "adam", "stage_lr": 1e-5}),
    ],
)
def test_keys_become_settings(changes, expected):
    settings, _ = read(changes)
    assert {name: settings.get(name) for name in expected} == expected


def test_options_override_the_file():
    settings, _ = read({"SAMPLER.STAGE_BUDGET": 0.5}, source="amazon", budget=7)
    assert (settings["targets"], settings["budget"], settings.get("budget_share")) == (["dslr", "webcam"], 7, None)


@pytest.mark.parametrize("sampler", ["gu-kmeans", "clue"])
def test_another_sampler_gets_the_papers_settings_and_not_the_files_leftovers(sampler):
    write_config({"SAMPLER.TYPE": "target-combined_kmeans_sampler", "SAMPLER.USE_WEIGHT_RESCALE": None})
    settings = parse_settings({"sampler": sampler}, CONFIG)
    assert (settings.beta, settings.temperature, settings.subsample) == (4, 1, 50_000)


def test_the_run_ends_with_the_last_stage_that_has_the_utility():
    settings, notes = read({"SAMPLER.NUM_STAGE": 5, "SAMPLER.DANN.APPLY_STAGE": 4})  # as in its files for DomainNet
    assert settings["stages"] == 4 and "SAMPLER.NUM_STAGE is cut to 4" in notes


@pytest.mark.parametrize(("first", "noted"), [(1.0, False), (0.2, True)])
def test_of_a_repeated_key_the_last_counts(first, noted):
    CONFIG.write_text(EXAMPLE.replace("LOSS: {", f"LOSS: {{INDOM_AUX_LOSS_WEIGHT: {first}, "))
    settings, notes = read()
    assert settings["alpha"] == 1 and ("INDOM_AUX_LOSS_WEIGHT is set twice" in notes) == noted


def test_a_key_that_is_not_used_is_named():
    unused = ["WORK_DIR", "TRAIN.NUM_WORKER", "VAL.BATCH_SIZE", "DATASET.NUM_CLASS", "MODEL.HEAD.INPUT_DIM"]
    _, notes = read(dict.fromkeys(unused, 2) | {"SOLVER.SCHEDULER": None})
    assert [
        key for key in [*unused, "DATASET.DATAROOT", "MODEL.LOAD_FROM", "SOLVER.SCHEDULER"] if key not in notes
    ] == []


def test_all_that_cannot_be_honoured_is_named_at_once():
    changes = {
        **{"SOLVER.SCHEDULER": "LambdaLR", "SOLVER.OPTIMIZER": "lars", "SOLVER.LR": -1, "TRAIN.NUM_EPOCHS": 3},
        **{"MODEL.BACKBONE.TYPE": "vgg16", "MODEL.BACKBONE.PRETRAINED": False, "MODEL.HEAD.HIDDEN_DIMS": [9]},
        **{"MODEL.DISCRIMINATOR.OUTPUT_DIM": 5, "MODEL.DISCRIMINATOR.HIDDEN_DIMS": [512], "MODEL.TEACHER.A": 1},
        **{"DATASET.SOURCE.DOMAIN_NAMES": ["a", "b"], "SAMPLER.DANN.AGG": "cos", "SAMPLER.DANN.APPLY_STAGE": 0},
    }
    with pytest.raises(InputError, match=r"perhaps TRAIN\.NUM_EPOCH\.") as error:
        read(changes)
    assert sorted(line.split()[0] for line in str(error.value).splitlines()[1:]) == sorted(changes)


def test_the_page_lists_every_key():
    words = set(re.findall(r"\w+", PAGE))
    assert [key for key in official_file._KEYS if key.split(".")[-1] not in words and "MAPPING" not in key] == []


def test_paths_are_found_from_the_files_own_checkout(pretrained, monkeypatch):
    write_config({})
    config, checkpoint = CONFIG.absolute(), CHECKPOINT.resolve()
    monkeypatch.chdir(config.parents[2])
    assert parse_settings({}, config).load_from == str(checkpoint)


@pytest.mark.parametrize("given", [{"source": "amazon"}, {"loss": "binary"}, {"recipe": "frozen"}])
def test_a_checkpoint_stands_in_for_its_own_pretraining_only(pretrained, given):
    settings, notes = read({}, **given)
    assert "load_from" not in settings and "MODEL.LOAD_FROM is used only" in notes


def test_the_files_own_values_as_typed_keep_its_checkpoint(pretrained):
    assert read({}, source="dslr", targets="amazon,webcam", alpha="1", hidden="512")[0]["load_from"]


def test_a_run_starts_from_the_checkpoint(images, pretrained, out):
    write_config(SMALL)
    results = d3.experiment(images, config=CONFIG, out=out, backbone="small-cnn", image_size=14, device="cpu")
    assert [stage.labels for stage in results.stages] == [0, 4]  # a quarter of 18
    first = load_file(min(out.rglob("*stage-0*.safetensors")))
    torch.testing.assert_close(first, dict(pretrained.state_dict()), rtol=0, atol=0)
    manifest = yaml.safe_load((out / "run.json").read_text())
    assert manifest["settings"]["stage_steps"] == 2 * (13 // 4) and manifest["classes"] == ["red", "green", "blue"]


def test_a_comparisons_report_keeps_the_checkpoints_source_in_the_row_of_the_others(images, pretrained, out):
    write_config(SMALL | {"SAMPLER.STAGE_BUDGET": 2})
    small = {"backbone": "small-cnn", "image_size": 14, "pretrain_steps": 2, "device": "cpu"}
    d3.compare(images, config=CONFIG, out=out, sources=["dslr", "amazon"], seeds=[0], **small)
    assert [variant.name for variant in read_comparison(out).comparison.variants] == [{"sampler": "gu-kmeans"}]


def test_a_checkpoint_of_another_model_is_refused(images, pretrained, out):
    with pytest.raises(InputError, match=r"another model.*discriminator\.0\.weight"):
        d3.experiment(images, out=out, **QUICK | {"source": "dslr", "recipe": "paper", "load_from": CHECKPOINT})


@pytest.mark.parametrize("command", re.findall(r"^d3gu-run (.*)", PAGE, re.M))
def test_the_pages_commands_run(images, pretrained, command, monkeypatch):
    """Only the sizes are smaller than on the page."""
    write_config(SMALL)
    np.save("features.npy", torch.randn(50, 8).numpy())
    sizes = {"backbone": "small-cnn", "image_size": 14, "pretrain_steps": 2, "stage_steps": 2, "budget": 2, "stages": 1}
    experiment = d3.experiment
    monkeypatch.setattr(d3, "experiment", lambda data, **settings: experiment(data, **settings | sizes))
    result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    assert len(set(result.stdout.split())) == 30 if "select" in command else "Source dslr: 13 images" in result.stderr
