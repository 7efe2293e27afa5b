"""`predict` and `export`."""

import json
import shutil
from statistics import fmean

import numpy as np
import onnxruntime
import pytest
from image_folders import QUICK, write_domains, write_image
from jobs import LEARNS, read_csv, start, write_job_data
from PIL import Image

import d3gu_ext as d3
from d3gu_ext.data.errors import InputError
from d3gu_ext.runs import export


@pytest.fixture
def data(tmp_path):
    return write_job_data(tmp_path / "data")


@pytest.mark.parametrize(
    "settings", [{"recipe": "frozen", "cosine_head": True}, {"recipe": "finetune"}, {"recipe": "paper"}], ids=str
)
def test_onnxruntime_agrees_with_predict(data, tmp_path, settings):
    run = start(data, tmp_path / "run", **settings, precision="fp32", add_classes=["é"])
    run.add_labels(add_classes=["not yet trained"])
    images = shutil.move(data / "street", tmp_path / "images")
    shutil.rmtree(data)
    run.export(tmp_path / "model.onnx")
    predictions = run.predict(images)

    assert b"d3gu_ext" not in (tmp_path / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    about = session.get_modelmeta().custom_metadata_map
    size, classes = int(about["image_size"]), json.loads(about["classes"])
    pixels = np.stack([Image.open(images / each.path).resize((size, size)) for each in predictions])
    [probabilities] = session.run(["probabilities"], {"images": pixels})
    assert classes == ["blue", "green", "red", "é"]
    assert [classes[index] for index in probabilities.argmax(axis=1)] == [each.label for each in predictions]
    np.testing.assert_allclose(probabilities.max(axis=1), [each.confidence for each in predictions], atol=1e-4)


@pytest.mark.parametrize("recipe", ["frozen", "finetune"])
def test_an_experiments_predictions_have_the_accuracy_that_it_reports(tmp_path, recipe):
    data = write_domains(tmp_path / "data")
    write_image(data, "shop/red/odd.png", "blue")
    results = d3.experiment(data, out=tmp_path / "run", **QUICK | LEARNS, recipe=recipe)
    predictions = d3.Run.open(tmp_path / "run").predict(data / "shop")
    accuracy = 100 * fmean(each.path.startswith(each.label) for each in predictions)
    assert accuracy == pytest.approx(results.stages[-1].domains["shop"].accuracy) and accuracy < 100


def test_cached_pixels_and_files_give_the_same_predictions(data, out, cache):
    run = start(data, out, recipe="finetune")
    write_image(data, "street/5a.png")  # so that a batch has both kinds
    mostly_cached = run.predict(data)
    shutil.rmtree(cache)
    assert run.predict(data) == mostly_cached


def test_predict_finds_the_images_that_a_run_encoded_in_bf16(data, out, monkeypatch):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: True)
    run = start(data, out)
    monkeypatch.delattr("d3gu_ext.data.cache.decode")
    assert len(run.predict(data / "street")) == 12


def test_predict_keeps_names_as_text_and_overwrites_only_predictions(data, tmp_path):
    run, out = start(data, tmp_path / "run", **LEARNS), tmp_path / "predictions.csv"
    write_image(tmp_path, "new/=é.png", "green")
    (tmp_path / "new/broken.png").touch()
    with pytest.raises(InputError, match=r"broken\.png: empty file"):
        run.predict(tmp_path / "new", out=out)
    for _ in range(2):
        run.predict(tmp_path / "new", out=out, skip_broken=True)
    assert [(row["path"], row["class"]) for row in read_csv(out)] == [("'=é.png", "green")]
    with pytest.raises(InputError, match="is no file of predictions"):
        run.predict(data, out=run.folder / "round-1/picks.csv")


def test_export_names_what_it_lacks(data, tmp_path, monkeypatch):
    run = start(data, tmp_path / "run")
    with pytest.raises(InputError, match=r"ends in \.onnx"):
        run.export(run.folder / "labels.json")
    monkeypatch.setattr(export, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[export\]"'):
        run.export(tmp_path / "model.onnx")
