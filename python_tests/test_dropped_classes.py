"""Taking back a class of a labelling job."""

import json
import shutil
from contextlib import contextmanager
from unittest import mock

import onnx
import pytest
from image_folders import CLASSES, files_in
from jobs import LEARNS, colour_of, start, stored, write_job_data, write_labels

import d3gu_ext as d3
from d3gu_ext.data.errors import InputError
from d3gu_ext.runs.folder import RunFolder

A, B = "street/0.jpg", "street/1.jpg"


@pytest.fixture
def data(tmp_path):
    return write_job_data(tmp_path / "data")


@pytest.fixture
def run(data, out):
    return start(data, out, add_classes=["yelow", "pink", "bleu"], labels={A: "bleu", B: "pink"})


@contextmanager
def interrupted_before_its_checkpoint():
    with mock.patch.object(RunFolder, "finish_stage", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        yield


def test_a_mistyped_class_goes_and_the_others_keep_their_weights(run, data, tmp_path):
    before = RunFolder(run.folder).weights(0)["classifier.weight"]
    run.add_labels(write_labels(tmp_path / "fix.csv", {A: "blue"}), drop_classes=["Bleu", "yelow"])
    assert (run.classes, stored(run)) == ([*CLASSES, "pink"], {A: "blue", B: "pink"})
    assert RunFolder(run.folder).weights(0)["classifier.weight"].equal(before[[0, 1, 2, 4]])
    assert {prediction.label for prediction in run.predict(data / "street")} <= {*run.classes}
    run.add_labels(add_classes=["yellow"])
    run.advance()
    assert {guess.label for pick in run.picks for guess in pick.guesses} == {*CLASSES, "pink", "yellow"}
    assert "yelow" not in (run.folder / "round-2/label.html").read_text()


def test_dropping_a_class_can_be_repeated_in_any_spelling(run):
    run.add_labels(add_classes=["pale pink"])
    for _ in range(2):
        run.add_labels(drop_classes=["Pale_Pink"])
    assert "pale pink" not in run.classes


def test_a_class_stays_while_a_label_or_the_source_has_it(run, data):
    before = files_in(run.folder)
    for name, message in {"bleu": f"label of 1 image: {A}", "red": "source has images", "x": "no class 'x'"}.items():
        with pytest.raises(InputError, match=message):
            run.add_labels({B: "green"}, drop_classes=[name])
    assert files_in(run.folder) == before
    (data / "studio/red").rename(data / "studio/scarlet")
    run.add_labels(drop_classes=["red"])
    run.advance()
    assert run.classes == ["blue", "green", "yelow", "pink", "bleu", "scarlet"]


def test_the_later_classes_keep_their_names_in_predictions_and_the_export(data, out, tmp_path):
    run = start(data, out, **LEARNS)
    shutil.rmtree(data / "studio/blue")
    run.add_labels(drop_classes=["blue"], add_classes=["yellow"])
    predicted = {(colour_of(data / "street" / each.path), each.label) for each in run.predict(data / "street")}
    assert {pair for pair in predicted if pair[0] != "blue"} == {("green", "green"), ("red", "red")}
    run.export(tmp_path / "model.onnx")
    about = {entry.key: entry.value for entry in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert json.loads(about["classes"]) == ["green", "red"]


def test_an_interrupted_stage_starts_again_once_its_classes_have_moved(data, out, tmp_path):
    """Without a source, no label need be of the classes that move, and their number is the same as before."""
    start(data, tmp_path / "model", **LEARNS)
    run = d3.Run.start(data, out=out, from_run=tmp_path / "model", budget=3, stage_steps=5, checkpoint_minutes=1e-9)
    run.add_labels({A: "blue"})
    unbroken = d3.Run.open(shutil.copytree(out, tmp_path / "unbroken"))
    with interrupted_before_its_checkpoint():
        run.advance()
    for each in (run, unbroken):
        each.add_labels(drop_classes=["green"], add_classes=["yellow"])
        each.advance()
    assert run.predict(data / "street") == unbroken.predict(data / "street")


def test_a_model_that_is_yet_to_be_taken_over_keeps_its_classes(data, out, tmp_path):
    start(data, tmp_path / "model")
    with interrupted_before_its_checkpoint():
        d3.Run.start(data, out=out, from_run=tmp_path / "model", budget=3)
    with pytest.raises(InputError, match="has not taken over its model yet"):
        d3.Run.open(out).add_labels(drop_classes=["green"])
