"""Taking back a class of a labelling job."""

import pytest
from image_folders import CLASSES, files_in
from jobs import start, stored, write_job_data, write_labels

from d3gu_ext.data.errors import InputError
from d3gu_ext.runs.folder import RunFolder

A, B = "street/0.jpg", "street/1.jpg"


@pytest.fixture
def data(tmp_path):
    return write_job_data(tmp_path / "data")


@pytest.fixture
def run(data, out):
    return start(data, out, add_classes=["yelow", "pink", "bleu"], labels={A: "bleu", B: "pink"})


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
