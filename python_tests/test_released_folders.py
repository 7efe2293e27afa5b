"""What version 0.1.0 stored opens, and goes on as it was begun."""

import json

import pytest
import released
import safetensors.torch
import torch
from image_folders import files_in
from jobs import true_labels

from d3gu_ext.data.errors import InputError
from d3gu_ext.training.trainer import Trainer


@pytest.fixture
def root(tmp_path):
    return released.unpack(tmp_path)


def test_an_interrupted_experiment_ends_as_it_would_have(root, monkeypatch):
    take_step, steps = Trainer.take_step, []
    monkeypatch.setattr(Trainer, "take_step", lambda trainer: steps.append(take_step(trainer)))
    results = released.experiment(root, "interrupted")
    assert len(steps) == 120 - 100
    ours, theirs = (root / out / "checkpoints/stage-1.safetensors" for out in ("interrupted", "finished"))
    torch.testing.assert_close(*map(safetensors.torch.load_file, (ours, theirs)), atol=1e-4, rtol=1e-4)
    assert results.stages[1].picks == json.loads((root / "finished/results.json").read_text())["stages"][1]["picks"]


def test_a_finished_experiment_takes_more_stages_and_no_propagation(root):
    for stages in (2, 2):  # the second call reads the settings as this version writes them
        assert len(released.experiment(root, "finished", stages=stages).stages) == 3
    assert not json.loads((root / "finished/run.json").read_text())["settings"]["propagation"]
    with pytest.raises(InputError, match="propagation False, not True"):
        released.experiment(root, "finished", propagation=True)


def test_a_job_keeps_its_round_and_its_settings(root):
    asked, begun = (root / "job/round-1/questions.json").read_bytes(), json.loads((root / "job/run.json").read_text())
    run = released.start(root)
    assert (root / "job/round-1/questions.json").read_bytes() == asked
    run.add_labels(true_labels(root / "data", run.picks))
    run.advance()
    assert [stage.labels for stage in run.results.stages] == [0, 3]
    settings = json.loads((root / "job/run.json").read_text())["settings"]
    assert settings.items() >= (begun["settings"] | {"propagation": False}).items()


def test_a_comparison_trains_nothing_again(root, monkeypatch):
    monkeypatch.delattr(Trainer, "take_step")
    before = {name: content for name, content in files_in(root / "table").items() if "/" in name}
    assert len(released.compare(root).variants) == 2
    assert {name: content for name, content in files_in(root / "table").items() if "/" in name} == before
