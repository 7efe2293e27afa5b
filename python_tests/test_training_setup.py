"""Settings, recipes and backbones."""

from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from torch import nn

from d3gu_ext.data.dataset import Dataset, Sample
from d3gu_ext.data.errors import InputError
from d3gu_ext.training.backbones import load_backbone
from d3gu_ext.training.recipes import with_recipe
from d3gu_ext.training.settings import parse_settings


def settings_for(domains, source_images, classes, **given):
    source, *targets = domains = domains.split(",")
    samples = [Sample("", 0, 0, True, False)] * source_images
    samples += [Sample("", domain, 0, True, True) for domain in range(1, 1 + len(targets))]
    dataset = Dataset(Path(), domains, [str(label) for label in range(classes)], samples, [])
    return with_recipe(parse_settings({"source": source, **given}), dataset)


@pytest.mark.parametrize(
    ("domains", "source_images", "classes", "steps", "sizes"),
    [
        ("dslr,amazon,webcam", 498, 31, (672 * 7, 336 * 7), (256, 512, 1, 64, 32, 8, 30, "decomposed")),
        ("Real World,Art,Product", 4357, 65, (120 * 68, 60 * 68), (256, 512, 1, 64, 24, 8, 100, "decomposed")),
        ("Art,Real_World", 2427, 65, (120 * 75, 60 * 75), (256, 512, 1, 32, 32, 8, 100, "binary")),
        ("real,clipart,sketch", 120906, 345, (64 * 2518, 12 * 2518), (512, 1024, 0.05, 48, 8, 8, 2500, "decomposed")),
        ("dslr,amazon,webcam", 498, 10, (5000, 2500), (256, 512, 1, 64, 32, 8, 30, "decomposed")),
        ("mine,yours", 6400, 31, (12000, 6000), (256, 512, 1, 64, 32, 8, 30, "decomposed")),
    ],
)
def test_the_paper_recipe_has_the_published_settings(domains, source_images, classes, steps, sizes):
    settings = settings_for(domains, source_images, classes, recipe="paper")
    names = ("bottleneck", "hidden", "alpha", "source_batch", "target_batch", "labelled_batch", "budget", "loss")
    assert tuple(getattr(settings, name) for name in names) == sizes
    assert (settings.pretrain_steps, settings.stage_steps) == steps
    assert (settings.pretrain_lr, settings.stage_lr, settings.precision) == (0.001, 0.0003, "fp32")


def test_what_the_user_gives_beats_the_recipe_even_when_it_equals_a_default():
    settings = settings_for("art,real,product", 2427, 65, recipe="paper", budget=30, source_batch=100, stage_steps=120)
    assert (settings.budget, settings.pretrain_steps, settings.stage_steps) == (30, 200 * 24, 120)


@pytest.mark.parametrize(
    ("source_images", "given", "steps"),
    [
        (10, {}, (400, 200)),
        (10, {"propagation": False}, (400, 120)),
        (10, {"recipe": "finetune"}, (1000, 400)),
        (64000, {}, (8000, 2000)),
        (10, {"budget": 800}, (400, 1000)),
    ],
)
def test_short_schedules_grow_with_the_source_and_the_budget(source_images, given, steps):
    settings = settings_for("a,b,c", source_images, 5, **given)
    assert (settings.pretrain_steps, settings.stage_steps) == steps


@pytest.mark.parametrize(
    ("given", "steps"),
    [({"recipe": "paper"}, 60 * 100), ({"recipe": "paper", "objective": "diana"}, 2 * 200), ({"stage_epochs": 3}, 300)],
)
def test_with_no_source_an_epoch_is_a_pass_over_the_pool(given, steps):
    samples, classes = [Sample("", 1, 0, True, True)] * 6400, [str(label) for label in range(31)]
    dataset = Dataset(Path(), ["dslr", "amazon"], classes, samples, [], source_free=True)
    assert with_recipe(parse_settings({"from_run": "model", **given}), dataset).stage_steps == steps


@pytest.mark.parametrize(("domains", "classes"), [("real,clipart", 345), ("art,clipart", 65)])
def test_the_users_epochs_beat_dianas_recipe(domains, classes):
    given = {"recipe": "paper", "objective": "diana", "source_batch": 64, "pretrain_epochs": 1, "stage_epochs": 3}
    settings = settings_for(domains, 6400, classes, **given)
    assert (settings.pretrain_steps, settings.stage_steps, settings.labelled_epochs) == (100, 300, None)


def test_options_override_the_config_file(tmp_path):
    config = tmp_path / "c.yaml"
    config.write_bytes(b"\xef\xbb\xbfsource: 2021\r\ntargets: a, b\r\nstage-lr: 1e-3\r\nbudget: 5\r\nloss: none\r\n")
    settings = parse_settings({"budget": 7}, config)
    assert (settings.source, settings.targets, settings.stage_lr) == ("2021", ["a", "b"], 0.001)
    assert (settings.budget, settings.loss) == (7, "none")
    config.write_text("source: a\nbudget_share: 0.5")
    assert parse_settings({"budget": 7}, config).budget_share is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budgte: 5\nrates: {a: 1}", r"unknown setting 'budgte', perhaps budget \(in .*c\.yaml\); .*'rates.a'"),
        ("budget: 0", "budget should be greater than 0, got '0'"),
        ("alpha: nan", "alpha should be a finite number"),
        ("recipe: fast", "recipe should be 'frozen', 'finetune' or 'paper', got 'fast'"),
        ("seed: 1\nseed: 2", "sets seed more than once"),
        ("seed: [1", "line 1: not valid YAML"),
        ("- seed", "must hold lines of `setting: value`"),
    ],
)
def test_a_bad_config_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        parse_settings({"source": "a"}, tmp_path / "c.yaml")


@pytest.mark.parametrize(
    "name", ["test_resnet.safetensors", "test_resnet.pth", "test_vit.safetensors", "model.safetensors"]
)
def test_a_backbone_from_a_weights_file_gives_that_models_features(tmp_path, name):
    path, architecture = tmp_path / name, "test_vit" if "vit" in name else "test_resnet"
    (tmp_path / "config.json").write_text('{"architecture": "test_resnet", "pretrained_cfg": {"tag": "r160_in1k"}}')
    model = timm.create_model(architecture, num_classes=5, **({"img_size": 32} if "vit" in name else {})).eval()
    (torch.save if path.suffix == ".pth" else safetensors.torch.save_file)(model.state_dict(), path)
    backbone, images = load_backbone(str(path), 32), torch.linspace(-1, 1, 3 * 32 * 32).view(1, 3, 32, 32)
    expected = model.forward_head(model.forward_features(images), pre_logits=True)
    torch.testing.assert_close(backbone.module(images), expected)
    assert backbone.dim == expected.shape[1]


def test_the_fingerprint_follows_weights_structure_and_preprocessing():
    module = nn.Sequential(nn.Conv2d(3, 2, 1), nn.ReLU(), nn.Flatten())
    fingerprints = [load_backbone(module, size).fingerprint for size in (8, 8, 16)]
    module[1] = nn.Tanh()
    fingerprints.append(load_backbone(module, 8).fingerprint)
    module[0].bias.data += 1
    fingerprints.append(load_backbone(module, 8).fingerprint)
    assert fingerprints[0] == fingerprints[1] and len(set(fingerprints)) == 4


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        ("resnet5o", "neither a timm model nor a weights file"),
        ("resnet18.pth", "resnet18.pth does not exist"),
        ("mine.safetensors", "after its timm architecture"),
        ("test_resnet.safetensors", "cannot load the backbone"),
        ("test_resnet.pth", "not a whole test_resnet: it lacks conv1"),
        (nn.Conv2d(3, 2, 1), r"shape \[images, features\], got \[1, 2, 8, 8\]"),
        (nn.Linear(5, 2), r"fails on images of shape \[1, 3, 8, 8\]"),
    ],
)
def test_an_unusable_backbone_is_refused(tmp_path, monkeypatch, backbone, message):
    monkeypatch.chdir(tmp_path)
    for name in ("mine.safetensors", "test_resnet.safetensors"):
        Path(name).write_text("no weights")
    torch.save({"encoder.conv1.weight": torch.ones(1)}, "test_resnet.pth")
    with pytest.raises(InputError, match=message):
        load_backbone(backbone, 8)
