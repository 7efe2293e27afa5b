"""Runs that start from another's model, with no source image."""

import shutil

import pytest
import safetensors.torch
import torch
from image_folders import QUICK, files_in, write_domains, write_image
from jobs import true_labels

import d3gu_ext as d3
from d3gu_ext.data.errors import InputError

STAGES = {"stage_steps": 5, "budget": 3, "stages": 2, "device": "cpu", "quiet": True}


@pytest.fixture
def data(tmp_path):
    return write_domains(tmp_path / "data")


def train_and_lose_the_source(data, **settings):
    results = d3.experiment(data, out=data.parent / "model", **QUICK | {"pretrain_steps": 40} | settings)
    shutil.rmtree(data / "studio")
    return data.parent / "model", results


def classifier(folder, stage):
    return safetensors.torch.load_file(folder / f"checkpoints/stage-{stage}.safetensors")["classifier.weight"]


@pytest.mark.parametrize(
    ("recipe", "method"),
    [("frozen", {"sampler": "diana", "objective": "diana"}), ("finetune", {"objective": "shot", "seed": 1})],
)
def test_an_experiment_starts_from_a_model_that_has_none_of_its_labels(data, out, tmp_path, recipe, method):
    model, theirs = train_and_lose_the_source(data, recipe=recipe)
    ours = d3.experiment(data, out=out, from_run=model, **STAGES | method)
    assert torch.equal(classifier(out, 0), classifier(model, 0))
    assert ours.stages[0].domains == theirs.stages[0].domains
    assert [stage.labels for stage in ours.stages] == [0, 3, 6]
    assert ours.stages[2].accuracy > 90

    d3.experiment(data, out=tmp_path / "in two goes", from_run=model, **STAGES | method | {"stages": 0})
    shutil.rmtree(model)
    assert d3.experiment(data, out=tmp_path / "in two goes", from_run=model, **STAGES | method) == ours


def test_a_job_on_other_images_takes_the_last_stage_and_learns_a_new_class(data, out, tmp_path):
    model, _ = train_and_lose_the_source(data)
    for number, colour in enumerate(["red", "blue", "green", "yellow"] * 3):
        write_image(tmp_path / "new", f"attic/{number}.png", colour)
    run = d3.Run.start(tmp_path / "new", out=out, from_run=model, **STAGES)
    assert torch.equal(classifier(out, 0), classifier(model, 2))
    shutil.rmtree(model)
    run.add_labels(true_labels(tmp_path / "new", run.picks) | {"attic/3.png": "yellow"}, add_classes=["yellow"])
    run.advance()
    assert len(classifier(out, 1)) == 4 and len(run.picks) == 3


def test_labels_stay_counted_through_a_chain_of_runs(data, out, tmp_path):
    model, _ = train_and_lose_the_source(data)
    other = write_domains(tmp_path / "other", attic=9)
    run = d3.Run.start(other, out=out, from_run=model, **STAGES)
    with pytest.raises(InputError, match="had learnt labels of some of these images"):
        d3.experiment(data, out=tmp_path / "back", from_run=out, **STAGES)
    run.advance(validation=data)
    assert run.results.stages[-1].validation.images == 9 + 12 - 6


def test_a_step_may_hold_a_single_label(data, out):
    model, _ = train_and_lose_the_source(data, stages=0, cosine_head=True)
    d3.experiment(data, out=out, from_run=model, propagation=False, **STAGES | {"budget": 1})
    assert not torch.equal(classifier(out, 1), classifier(out, 0))


def test_labels_given_at_the_start_are_trained_on(data, out):
    model, _ = train_and_lose_the_source(data, stages=0)
    d3.Run.start(data, out=out, from_run=model, labels={"shop/red/02.png": "blue"}, **STAGES)
    assert not torch.equal(classifier(out, 0), classifier(model, 0))
    with pytest.raises(InputError, match="had labels for some of these images from its start"):
        d3.experiment(data, out=out.with_name("next"), from_run=out, **STAGES)


def test_a_stage_with_nothing_to_learn_from_keeps_the_model(data, out):
    model, _ = train_and_lose_the_source(data, stages=0)
    run = d3.Run.start(data, out=out, from_run=model, propagation=False, **STAGES)
    run.add_labels({pick.path: "(skip)" for pick in run.picks})
    run.advance()
    assert torch.equal(classifier(out, 1), classifier(model, 0))


def test_what_does_not_fit_the_model_is_refused_with_nothing_written(data, out, tmp_path):
    model, _ = train_and_lose_the_source(data, stages=0)
    write_image(tmp_path / "other", "attic/mug/1.png")
    before = files_in(model)
    for arguments, message in [
        ({"from_run": data}, "is not a run folder"),
        ({"out": model}, "other settings"),
        ({"bottleneck": 9}, "has bottleneck 8, not 9"),
        ({"loss": "binary"}, "no domain loss"),
        ({"objective": "mme"}, "classifier of its own"),
        ({"backbone": torch.nn.Flatten()}, "backbone is not the one"),
        ({"data": tmp_path / "other"}, "the model knows the classes blue, green, red, but the targets have mug"),
    ]:
        with pytest.raises(InputError, match=message):
            d3.experiment(**STAGES | {"data": data, "out": out, "from_run": model} | arguments)
    assert not out.exists() and files_in(model) == before
