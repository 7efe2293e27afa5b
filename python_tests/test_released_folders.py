"""What the releases stored opens, and goes on as it was begun."""

import json

import pytest
import released
import safetensors.torch
import torch
from image_folders import files_in
from jobs import true_labels

import d3gu_ext as d3
from d3gu_ext.data.errors import InputError
from d3gu_ext.training.trainer import Trainer


@pytest.fixture(params=["0.1.0", "0.2.0"])
def version(request):
    return request.param


@pytest.fixture
def root(version, tmp_path):
    with released.without_bf16():
        yield released.unpack(tmp_path, version)


def test_an_interrupted_experiment_ends_as_it_would_have(version, root, monkeypatch):
    take_step, steps = Trainer.take_step, []
    monkeypatch.setattr(Trainer, "take_step", lambda trainer: steps.append(take_step(trainer)))
    results = released.experiment(root, "interrupted")
    assert len(steps) == {"0.1.0": 120, "0.2.0": 200}[version] - 100
    ours, theirs = (root / out / "checkpoints/stage-1.safetensors" for out in ("interrupted", "finished"))
    torch.testing.assert_close(*map(safetensors.torch.load_file, (ours, theirs)), atol=1e-4, rtol=1e-4)
    assert results.stages[1].picks == json.loads((root / "finished/results.json").read_text())["stages"][1]["picks"]


def test_a_finished_experiment_takes_more_stages_and_propagates_as_it_began(version, root):
    began = version != "0.1.0"
    for stages in (2, 2):  # the second call reads the settings as this version writes them
        assert len(released.experiment(root, "finished", stages=stages).stages) == 3
    assert json.loads((root / "finished/run.json").read_text())["settings"]["propagation"] == began
    with pytest.raises(InputError, match=f"propagation {began}, not {not began}"):
        released.experiment(root, "finished", propagation=not began)


def test_a_job_keeps_its_round_and_its_settings(root):
    asked, begun = (root / "job/round-1/questions.json").read_bytes(), json.loads((root / "job/run.json").read_text())
    run = released.start(root)
    assert (root / "job/round-1/questions.json").read_bytes() == asked
    run.add_labels(true_labels(root / "data", run.picks))
    run.advance()
    assert [stage.labels for stage in run.results.stages] == [0, 3]
    settings = json.loads((root / "job/run.json").read_text())["settings"]
    assert settings.items() >= ({"propagation": False} | begun["settings"]).items()


def test_an_experiment_reads_its_folders_as_it_first_did(version, root, capsys):
    assert len(released.experiment(root, "nested", "nested data", quiet=False).stages) == 2
    assert ("from picks alone: train" in capsys.readouterr().err) == (version == "0.1.0")


def test_an_answered_job_keeps_its_labels_its_audit_and_its_cache(root, cache):
    (root / "stored cache").rename(cache)
    run = d3.Run.open(root / "answered job", backbone=released.SETTINGS["backbone"])
    labels, encoded, stages = run.labels, files_in(cache), run.results.stages
    run.advance()
    assert (run.round, len(labels), len(run.picks)) == (2, 5, 3)
    run.add_labels(true_labels(root / "data", run.picks))
    run.advance()
    assert run.labels[:5] == labels and run.results.stages[:2] == stages
    assert (run.results.stages[2].labels, run.results.stages[2].audit.images) == (6, 2)
    assert files_in(cache) == encoded != {}


def test_every_folder_gets_a_report(root):
    for folder in ("finished", "interrupted", "job", "table"):
        assert "studio" in d3.write_report(root / folder).read_text("utf-8")


def test_a_comparison_trains_nothing_again(root, monkeypatch):
    monkeypatch.delattr(Trainer, "take_step")
    before = {name: content for name, content in files_in(root / "table").items() if "/" in name}
    assert len(released.compare(root).variants) == 2
    assert {name: content for name, content in files_in(root / "table").items() if "/" in name} == before
