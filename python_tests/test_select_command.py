"""`d3gu-run select` gives what `select` gives on the same numbers."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from official_files import save_checkpoint
from safetensors.torch import save_file
from torch import nn
from typer.testing import CliRunner

import d3gu_ext as d3
from d3gu_ext.cli.app import app
from d3gu_ext.data.arrays import map_array

FEATURES = torch.randn(200, 6, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _in_a_folder_with_features(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("pool.npy", FEATURES.numpy())


def run(arguments):
    return CliRunner().invoke(app, f"select --device cpu --budget 7 {arguments}", catch_exceptions=False)


def picks(arguments):
    result = run(arguments)
    assert result.exit_code == 0, result.stderr
    return [int(line) for line in result.stdout.splitlines()]


def expected(features=FEATURES, **options):
    return d3.select(features, 7, **options).indices.tolist()


def save_heads(**heads):
    save_file(nn.ModuleDict(heads).state_dict(), "heads.safetensors")


def norm(width):
    layer = nn.BatchNorm1d(width)
    layer.running_mean.normal_()
    layer.weight.data.normal_()
    return layer


@pytest.mark.parametrize("saved", [np.asarray, np.asfortranarray, lambda x: x.astype(">f4")])
def test_without_heads_it_clusters(saved):
    np.save("pool.npy", saved(FEATURES.numpy()))
    assert picks("pool.npy --seed 3") == expected(method="kmeans", seed=3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_safetensors_by_name_or_alone(dtype):
    features = FEATURES.to(dtype)
    save_file({"z": features}, "alone.safetensors")
    save_file({"a": torch.ones(3), "z": features, "features": -features[:50]}, "several.safetensors")
    assert picks("alone.safetensors") == picks("several.safetensors --tensor z") == expected(features, method="kmeans")
    assert picks("several.safetensors") == expected(-features[:50], method="kmeans")


@pytest.mark.parametrize("name", ["pool.npy", "pool.safetensors"])
def test_the_file_is_mapped_and_not_read(name):
    save_file({"features": FEATURES}, "pool.safetensors")
    rows = map_array(Path(name), "features")
    with Path(name).open("r+b") as file:
        file.seek(-4, 2)
        file.write(np.float32(42).tobytes())
    assert rows[-1, -1] == 42


def test_weights_move_the_picks_to_the_rows_that_matter():
    features = FEATURES + 100 * (torch.arange(200) >= 150)[:, None]
    np.save("pool.npy", features.numpy())
    np.save("weights.npy", np.arange(200)[:, None] >= 150)
    assert min(picks("pool.npy")) < 150 <= min(picks("pool.npy --weights weights.npy"))


def test_weights_multiply_the_methods_own():
    classifier, weights = nn.Linear(6, 3), torch.rand(200)
    own = d3.gradient_utility(FEATURES, classifier, None, loss="none").score
    together = expected(classifier=classifier, loss="none", beta=1, weights=weights)
    assert together == expected(method="kmeans", weights=own * weights) != expected(method="kmeans", weights=weights)


@pytest.mark.parametrize(
    "layers",
    [
        lambda: d3.nn.Discriminator(6, 2, hidden=8),
        lambda: nn.Sequential(nn.Linear(6, 8), norm(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 4)),
        lambda: nn.Sequential(norm(6), nn.Linear(6, 8), nn.ReLU(), norm(8), nn.Linear(8, 4, bias=False)),
        lambda: nn.Sequential(*(step for _ in range(6) for step in (nn.Linear(6, 6), nn.ReLU())), nn.Linear(6, 4)),
    ],
)
def test_heads_from_safetensors(layers):
    heads = {"classifier": nn.Linear(6, 3), "discriminator": layers()}
    save_heads(**heads)
    got = picks("pool.npy --heads heads.safetensors --method gu --loss decomposed --alpha 0.3")
    assert got == expected(method="gu", loss="decomposed", alpha=0.3, **heads)


def test_a_classifier_alone_needs_no_loss():
    save_heads(classifier=(classifier := nn.Linear(6, 3)))
    assert picks("pool.npy --heads heads.safetensors --beta 2") == expected(classifier=classifier, loss="none", beta=2)


def test_a_discriminator_under_another_name_is_not_passed_over():
    save_heads(classifier=(classifier := nn.Linear(6, 3)), domain_head=nn.Linear(6, 2))
    assert "holds domain_head.bias, domain_head.weight, but no" in run("pool.npy --heads heads.safetensors").stderr
    assert picks("pool.npy --heads heads.safetensors --loss none") == expected(classifier=classifier, loss="none")
    assert picks("pool.npy --heads heads.safetensors --method margin") == expected(
        classifier=classifier, method="margin"
    )


def test_heads_from_an_official_checkpoint():
    classifier, discriminator = nn.Linear(6, 3), d3.nn.Discriminator(6, 2, "all-way", hidden=8)
    save_checkpoint(Path("last.pth"), nn.Linear(1, 1), nn.Linear(1, 6), classifier, discriminator)
    got = picks("pool.npy --heads last.pth --loss all-way")
    assert got == expected(classifier=classifier, discriminator=discriminator)


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_no_code_in_a_checkpoint_runs():
    torch.save({"net": {}, "discriminator": {}, "epoch": Touches()}, "last.pth")
    assert "no pickled objects" in run("pool.npy --heads last.pth").stderr
    assert not Path("touched").exists()


def test_out_takes_text_or_an_array():
    assert run("pool.npy --out new/rows.txt").stdout == f"Wrote 7 row numbers to {Path('new/rows.txt')}\n"
    run("pool.npy --out rows.npy")
    assert np.loadtxt("new/rows.txt").tolist() == np.load("rows.npy").tolist() == picks("pool.npy")


@pytest.mark.skipif(os.name != "posix", reason="it makes a link and a pipe")
def test_out_replaces_neither_a_link_nor_a_pipe():
    Path("link").symlink_to("rows.txt")
    os.mkfifo("pipe")
    assert run("pool.npy --out link").exit_code == 0 and len(np.loadtxt("rows.txt")) == 7
    assert run("pool.npy --out pipe").exit_code == 2 and Path("pipe").is_fifo()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.npy", "cannot read absent.npy"),
        ("pool.csv", "must be a .npy or .safetensors file"),
        ("cut.npy", "not a whole .npy file"),
        ("cut.safetensors", "not a whole .safetensors file"),
        ("objects.npy", "not a whole .npy file of numbers"),
        ("heads.safetensors", "one called features, but holds classifier.bias"),
        ("short.npy", "features must have shape [rows, features], got [3]"),
        ("pool.npy --budget 201", "at most the size of the pool (200 rows)"),
        ("pool.npy --weights short.npy", "weights must have shape [N=200]"),
        ("pool.npy --method entropy", "needs --heads"),
        ("pool.npy --labelled pool.npy", "--labelled is for coreset, lamda, but the method is kmeans"),
        ("pool.npy --loss binary", "--loss is for aada, gu, gu-kmeans"),
        ("pool.npy --method coreset --n-init 3", "--n-init is for"),
        ("pool.npy --heads heads.safetensors", "loss must be the one that the discriminator was trained with"),
        ("pool.npy --heads unclear.safetensors", "on which side of the discriminator's layer 2 its ReLU is"),
        ("pool.npy --heads layer-norm.safetensors", "neither a Linear nor a BatchNorm layer"),
        ("pool.npy --heads pool.npy", "not a checkpoint of the official D³GU code"),
        ("pool.npy --out pool.npy", "is one of the inputs"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    first, last = nn.Linear(6, 8), nn.Linear(8, 2)
    for name, layers in [
        ("unclear", [first, nn.Dropout(), norm(8), nn.ReLU(), last]),
        ("layer-norm", [first, nn.LayerNorm(8), nn.ReLU(), last]),
        ("heads", [first, nn.ReLU(), last]),
    ]:
        save_heads(classifier=nn.Linear(6, 3), discriminator=nn.Sequential(*layers))
        Path("heads.safetensors").replace(f"{name}.safetensors")
    for whole in ("pool.npy", "heads.safetensors"):
        Path(whole).with_stem("cut").write_bytes(Path(whole).read_bytes()[:-10])
    np.save("objects.npy", np.array([[1], [2, 3]], dtype=object))
    np.save("short.npy", np.ones(3))
    result = run(arguments)
    assert result.exit_code == 2 and message in result.stderr and result.stderr.count("\n") == 1
