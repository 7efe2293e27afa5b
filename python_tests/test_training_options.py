"""SDM's and LAMDA's training options, and the user's own sampler in the loop."""

import itertools
import json

import numpy as np
import pytest
import safetensors.torch
import torch
from image_folders import QUICK, write_domains

import d3gu_ext as d3
from d3gu_ext.data.errors import InputError
from d3gu_ext.samplers import highest
from d3gu_ext.training.batches import TrainingSet, batches, source_part
from d3gu_ext.training.settings import Settings


@pytest.fixture
def run(tmp_path):
    data = write_domains(tmp_path / "data")
    return lambda out, **settings: d3.experiment(data, out=tmp_path / out, quiet=True, **QUICK | settings)


def test_the_source_is_resampled_to_the_targets_estimated_classes():
    labels = dict(enumerate([0] * 8 + [1, 2])) | {10: 1, 11: 1}
    data = TrainingSet([np.arange(10), np.arange(10, 20)], labels, guesses=[(2, 0.9), (2, 0.6)])
    drawn = itertools.islice(batches({"s": source_part(data, Settings(source="s", resample_source=True))}, 0), 2000)
    shares = np.bincount(np.concatenate([data.row_labels[batch.plain["s"]] for batch in drawn])) / 20_000
    assert shares == pytest.approx(np.array([1, 1 + 2, 1 + 1.5]) / 6.5, abs=0.01)


def test_the_margin_loss_changes_training_and_still_learns(run, tmp_path):
    assert run("margin", margin_loss=True, pretrain_steps=40, sampler="sdm").stages[-1].accuracy > 90
    run("plain", pretrain_steps=40, stages=0)
    ours, plain = (
        safetensors.torch.load_file(tmp_path / out / "checkpoints/stage-0.safetensors") for out in ("margin", "plain")
    )
    assert not torch.equal(ours["classifier.weight"], plain["classifier.weight"])


def test_lamda_in_full(run, tmp_path):
    options = {"cosine_head": True, "pseudo_prototypes": True, "resample_source": True}
    results = run("lamda", sampler="lamda", pretrain_steps=60, **options)
    prototypes = json.loads((tmp_path / "lamda/round-1/prototypes.json").read_text())["prototypes"]
    assert 0 < len(prototypes) <= 6 and results.stages[-1].labels == 6
    assert all(each["confidence"] > 0.8 and each["path"] not in results.stages[1].picks for each in prototypes)
    assert results.stages[-1].accuracy > 90


def last_rows(pool, budget):
    return highest(torch.arange(len(pool.features)), budget)


def test_a_sampler_of_ones_own_as_a_function_or_by_name(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_own.py").write_text(f"from {__name__} import last_rows")
    expected = ["street/red/11.png", "street/red/08.png", "street/red/05.png"]
    assert run("function", sampler=last_rows).stages[1].picks == expected
    assert run("name", sampler="my_own:last_rows").stages[1].picks == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sampler": "no_such_module:pick"}, "cannot load the sampler no_such_module:pick"),
        ({"sampler": "math:pi"}, "must be a function"),
        ({"sampler": "sdm", "cosine_head": True}, "sdm needs a linear classifier"),
        ({"pseudo_prototypes": True}, "come from the sampler lamda"),
    ],
)
def test_a_sampler_that_cannot_run_is_refused_before_training(run, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run("out", **settings)
    assert not (tmp_path / "out").exists()
