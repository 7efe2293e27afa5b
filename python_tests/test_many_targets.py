"""Many targets share their batches, but not in what was begun before they did."""

import json

import pytest
from image_folders import QUICK, files_in, write_domains

import d3gu_ext as d3
from d3gu_ext.training import recipes

OPEN = {name: value for name, value in QUICK.items() if name not in ("source", "target_batch", "labelled_batch")}
OPEN |= {"pretrain_steps": 2, "stage_steps": 2, "stages": 1, "recipe": "finetune"}


@pytest.fixture
def data(tmp_path):
    return write_domains(tmp_path / "data", studio=6, **{f"shop-{number}": 2 for number in range(8)})


def batches_of(run):
    settings = json.loads((run / "run.json").read_text())["settings"]
    return settings["target_batch"], settings["labelled_batch"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, (20, 5)), ({"target_batch": 32}, (32, 8)), ({"recipe": "paper"}, (32, 8)), ({"recipe": "frozen"}, (32, 8))],
)
def test_eight_targets_share_the_images_of_five(data, out, given, expected):
    for stages in (0, 1):
        d3.experiment(data, out=out, source="studio", **OPEN | given | {"stages": stages})
        assert batches_of(out) == expected


def test_a_run_and_a_comparison_keep_the_batches_that_they_began_with(data, tmp_path, monkeypatch):
    def run_both(stages):
        d3.experiment(data, out=tmp_path / "run", source="studio", **OPEN | {"stages": stages})
        d3.compare(data, out=tmp_path / "table", sources=["studio"], seeds=[0], **OPEN)
        return files_in(tmp_path / "table")

    with monkeypatch.context() as formerly:
        formerly.setattr(recipes, "_MOST_FULL_BATCHES", {"finetune": 1000})
        table = run_both(stages=0)
    assert run_both(stages=1) == table
    assert batches_of(tmp_path / "run") == (32, 8)
