"""Labelling jobs over several rounds: what is asked, what is trained on, and what survives."""

import json
import shutil
import sys

import pytest
import safetensors.torch
import torch
from image_folders import CLASSES, QUICK, files_in, write_domains, write_image
from jobs import LEARNS, colour_of, fill_in, start, stored, true_labels, write_job_data, write_labels
from scipy.stats import binomtest
from torch import nn

import d3gu_ext as d3
from d3gu_ext.data.errors import InputError
from d3gu_ext.report.results import Accuracy
from d3gu_ext.runs import folder
from d3gu_ext.training.trainer import Trainer


@pytest.fixture
def data(tmp_path):
    return write_job_data(tmp_path / "data")


def weights(run, stage):
    return safetensors.torch.load_file(run.folder / f"checkpoints/stage-{stage}.safetensors")


def test_a_person_with_the_true_labels_repeats_the_experiment(tmp_path, out):
    data = write_domains(tmp_path / "data")
    experiment = d3.experiment(data, out=tmp_path / "experiment", **QUICK)
    run = start(data, out)
    for stage in experiment.stages[1:]:
        assert [pick.path for pick in run.picks] == stage.picks
        run.add_labels(true_labels(data, run.picks))
        run.advance()
    assert files_in(out / "checkpoints") == files_in(tmp_path / "experiment/checkpoints")


def test_the_names_of_target_folders_are_never_labels(data, tmp_path, out):
    first = start(data, out)
    (data / "shop/2026-03").rename(data / "shop/red")
    second = start(data, tmp_path / "second")
    assert second.results.stages[0].labels == 0
    assert files_in(second.folder / "checkpoints") == files_in(first.folder / "checkpoints")


def test_nothing_answered_and_no_copy_is_asked_for_again(data, out):
    shutil.copytree(data / "street", data / "shop/copies")
    shutil.copy(data / "studio/red/02.png", data / "street")
    run = start(data, out, budget=9, labels={"street/0.jpg": "blue"})
    asked = []
    while run.picks:
        asked += [(data / pick.path).read_bytes() for pick in run.picks]
        run.add_labels(fill_in(run, ["skip", "unusable", *["red"] * 7]))
        run.advance()
    assert len(asked) == len(set(asked)) == 23
    assert [(stage.labels, stage.images) for stage in run.results.stages] == [(1, 24), (8, 23), (15, 22), (18, 21)]
    assert run.is_ready


def test_a_half_done_round_can_be_finished_later_and_a_repeat_changes_nothing(data, out):
    run = start(data, out)
    file = fill_in(run, ["red"])
    run.add_labels(file)
    assert len(run.picks) == 2 and not run.is_ready
    run.advance()
    before = files_in(out)
    run.add_labels(file)
    run.advance()
    assert files_in(out) == before
    run.add_labels(shutil.copy(file, out.parent / "picks (1).csv"))
    run.advance()
    file.write_text(file.read_text().replace(",,r1-", ",blue,r1-"))
    run.add_labels(file)
    run.advance()
    assert [stage.labels for stage in run.results.stages] == [0, 1, 3]


def test_a_job_goes_on_elsewhere_with_its_images_renamed(data, tmp_path, out, monkeypatch):
    write_image(data, "held-back/red/1.png")
    run = start(data, out, validation=data / "held-back")
    labelled = run.picks[0].path
    file = shutil.copy(fill_in(run, ["red"]), tmp_path)
    data, out = shutil.move(data, tmp_path / "there/unpacked"), shutil.move(out, tmp_path / "that")
    (data / labelled).rename(data / "street/renamed.jpg")
    monkeypatch.setenv("D3GU_CACHE", str(tmp_path / "another cache"))
    with pytest.raises(InputError, match=r"no longer at .* --data"):
        d3.Run.open(out).add_labels(file)
    run = d3.Run.open(out, data=tmp_path / "there")
    run.add_labels(file)
    run.advance()
    d3.Run.open(out).advance()  # the new place is remembered
    last = run.results.stages[-1]
    assert (list(last.domains), last.domains["street"].labels, last.validation.images) == (["shop", "street"], 1, 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": "frozen"},
        {"recipe": "finetune", "loss": "all-way"},
        {"recipe": "paper", "loss": "binary"},
        {"cosine_head": True, "resample_source": True, "sampler": "lamda", "pseudo_prototypes": True},
        {"margin_loss": True, "sampler": "sdm"},
        {"recipe": "finetune", "cosine_head": True, "loss": "none"},
    ],
    ids=str,
)
def test_the_heads_grow_and_keep_what_they_have_learnt(data, out, monkeypatch, settings):
    run = start(data, out, **LEARNS | settings, stage_steps=60, stage_lr=0.01)
    shutil.rmtree(data / "shop")
    for number in range(4):
        write_image(data, f"attic/{number}.png", "yellow")
        write_image(data, f"yard/{number}.png", "red")
    run.add_labels({"attic/0.png": "yellow", "attic/1.png": "Yellow"}, add_classes=["yellow"])
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "take_step", lambda trainer: setattr(trainer, "step", trainer.steps))
        run.advance()
    old, new = weights(run, 0), weights(run, 1)
    assert len(new["classifier.weight"]) == 4 and new["classifier.weight"][:3].equal(old["classifier.weight"])
    if shared := {"decomposed": 2, "all-way": 1}.get(settings.get("loss", "decomposed")):
        before, after = old["discriminator.6.weight"], new["discriminator.6.weight"]
        assert len(after) == shared + 3  # attic, street, yard
        assert after[:shared].equal(before[:shared]) and after[shared + 1].equal(before[shared + 1])
    run.add_labels({"attic/2.png": "yellow"})
    run.advance()
    assert [each.label for each in run.predict(data)] == [colour_of(data / each.path) for each in run.predict(data)]


def test_a_target_whose_only_image_is_unusable_does_not_stop_the_job(data, out):
    write_image(data, "attic/1.png")
    run = start(data, out, labels={"attic/1.png": "unusable"})
    assert run.results.stages[0].domains["attic"].images == 0 and len(run.picks) == 3


def test_a_run_may_lie_in_its_data_and_a_target_may_hold_any_file(data):
    (data / "street/run.json").write_text("{}")
    run = start(data, data / "run")
    run.add_labels({"street/0.jpg": "yellow", "street/1.jpg": ""}, add_classes="yellow")
    run.advance()
    assert list(run.results.stages[1].domains) == ["shop", "street"] and stored(run) == {"street/0.jpg": "yellow"}


def test_the_figures_are_those_of_the_predictions(data, tmp_path, out):
    for number, colour in enumerate(["red", "blue", "green", "red"]):
        write_image(tmp_path, f"check/shop/red/{number}.png", colour)
    shutil.copy(data / "studio/red/02.png", tmp_path / "check/shop/red/trained-on.png")
    run = start(data, out, **LEARNS, stage_steps=40, stage_lr=0.02, audit=8, validation=tmp_path / "check")
    assert run.results.stages[0].domains["shop"].validation == Accuracy.of(2, 4)
    before = run.predict(data / "street")
    audit = true_labels(data, [pick for pick in run.picks if pick.purpose == "audit"])
    wrong = {f"street/{number}.jpg": "red" for number in range(12) if f"street/{number}.jpg" not in audit}
    run.add_labels(audit, wrong)
    run.advance()
    stage, after = run.results.stages[1], run.predict(data / "street")
    assert stage.domains["street"].changed == sum(a.label != b.label for a, b in zip(before, after, strict=True)) > 0
    assert stage.audit == Accuracy.of(sum(run.predict(data / path)[0].label == audit[path] for path in audit), 8)
    assert stage.labels == len(wrong)


@pytest.mark.parametrize(("right", "images"), [(0, 5), (45, 50), (180, 200), (20, 20)])
def test_the_interval_is_wilsons(right, images):
    ours, theirs = Accuracy.of(right, images), binomtest(right, images).proportion_ci(method="wilson")
    assert (ours.low, ours.high) == pytest.approx((100 * theirs.low, 100 * theirs.high))


def test_audit_answers_change_no_weight_and_open_ones_are_asked_again(data, tmp_path):
    runs = [start(data, tmp_path / label, audit=6) for label in CLASSES[:2]]
    for run in runs:
        audit = run.picks[3:]
        assert [(pick.purpose, pick.guesses) for pick in audit] == [("audit", [])] * 6
        run.add_labels(fill_in(run, ["red"] * 3 + [run.folder.name] * 4))
        run.advance()
        assert [pick.path for pick in run.picks[3:]] == [pick.path for pick in audit[4:]]
        run.advance(audit=0, budget=30)
        assert len(run.picks) == 24 - 3 - 6
    assert files_in(runs[0].folder / "checkpoints") == files_in(runs[1].folder / "checkpoints")


def test_a_job_stopped_after_every_single_write_ends_as_an_unbroken_one(data, tmp_path, out, monkeypatch):
    file = write_labels(tmp_path / "labels.csv", {"street/0.jpg": "blue", "street/1.jpg": "yellow"})
    write = folder.write_atomically

    def first_command(out):
        start(data, out, labels={"street/2.jpg": "red"}, checkpoint_minutes=0, pretrain_steps=2, stage_steps=2)

    def second_command(out):
        run = d3.Run.open(out)
        run.add_labels(file, add_classes=["yellow"])
        run.advance()

    def write_and_stop(path, content):
        is_new = not path.exists() or path.read_bytes() != content
        write(path, content)
        if is_new:
            raise KeyboardInterrupt

    first_command(tmp_path / "unbroken")
    second_command(tmp_path / "unbroken")
    monkeypatch.setattr(folder, "write_atomically", write_and_stop)
    for command in (first_command, second_command):
        for _ in range(20):
            try:
                command(out)
                break
            except KeyboardInterrupt:
                assert len(d3.Run.open(out).labels) in (0, 1, 3)
    assert files_in(out) == files_in(tmp_path / "unbroken")


def test_labels_that_come_after_an_interruption_restart_the_stage(data, tmp_path, monkeypatch):
    broken, whole = (start(data, tmp_path / name, checkpoint_minutes=0) for name in ("broken", "whole"))
    take_step = Trainer.take_step
    broken.add_labels({"street/0.jpg": "blue"})
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Trainer, "take_step", lambda trainer: sys.exit() if trainer.step == 3 else take_step(trainer))
        broken.advance()
    assert stored(broken) == {"street/0.jpg": "blue"}
    for run in (broken, whole):
        run.add_labels({"street/0.jpg": "blue", "street/1.jpg": "green"})
        run.advance()
    assert files_in(broken.folder / "checkpoints") == files_in(whole.folder / "checkpoints")


def test_a_lost_file_of_labels_is_noticed(data, out):
    run = start(data, out, labels={"street/0.jpg": "blue"})
    (out / "labels.json").unlink()
    with pytest.raises(InputError, match=r"labels\.json is missing"):
        run.advance()


def test_code_that_a_run_folder_names_runs_only_when_named_again(data, tmp_path, out, monkeypatch):
    start(data, out).add_labels({"street/0.jpg": "blue"})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "planted.py").write_text("open('ran', 'w').close()\nfrom d3gu_ext.samplers.gu import gu")
    manifest = json.loads((out / "run.json").read_text())
    manifest["settings"]["sampler"] = "planted:gu"
    (out / "run.json").write_text(json.dumps(manifest))
    d3.Run.open(out).predict(data / "street")
    with pytest.raises(InputError, match="name it again with --sampler"):
        d3.Run.open(out).advance()
    assert not (tmp_path / "ran").exists()
    d3.Run.open(out, sampler="planted:gu").advance()
    assert (tmp_path / "ran").exists()


def test_the_callers_backbone_must_be_given_again(data, out):
    backbone, state = nn.Sequential(nn.Flatten()), torch.get_rng_state()
    run = start(data, out, backbone=backbone)
    assert run.predict(data / "street") == d3.Run.open(out, backbone=backbone).predict(data / "street")
    assert torch.get_rng_state().equal(state)
    with pytest.raises(InputError, match="pass it as backbone="):
        d3.Run.open(out).advance()
    with pytest.raises(InputError, match="not the one that the run started with"):
        d3.Run.open(out, backbone=nn.Sequential(nn.Tanh(), nn.Flatten())).predict(data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": "street"}, "not in class folders"),
        ({"source": "atelier"}, "unknown domain 'atelier'"),
        ({"labels": {"street/0.jpg": "bleu"}}, "the nearest is 'blue'"),
        ({"labels": "absent.csv"}, "cannot read absent.csv"),
        ({"audit": 13}, "over half of 24 target images"),
        ({"audit": -1}, "audit must be a number of images"),
        ({"validation": "absent"}, "validation folder .*absent does not exist"),
        ({"validation": "data"}, "holds the data folder"),
        ({"validation": "data/shop"}, "folders that are no class: 2026-03"),
    ],
)
def test_bad_input_is_refused_with_nothing_written(data, tmp_path, out, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        start(data, out, **arguments)
    assert list(tmp_path.iterdir()) == [data]


def test_jobs_and_experiments_keep_out_of_each_others_folders(tmp_path, out):
    data, experiment = write_domains(tmp_path / "data"), tmp_path / "experiment"
    start(data, out)
    d3.experiment(data, out=experiment, **QUICK | {"stages": 0})
    before = files_in(tmp_path)
    with pytest.raises(InputError, match="holds a labelling job"):
        d3.experiment(data, out=out, **QUICK)
    with pytest.raises(InputError, match="holds another run"):
        start(data, experiment)
    with pytest.raises(InputError, match="holds an experiment"):
        d3.Run.open(experiment).add_labels({})
    assert files_in(tmp_path) == before


def test_the_audit_stays_out_of_training_when_its_round_is_deleted(data, out):
    run = start(data, out, audit=6)
    for _ in range(2):
        run.add_labels(true_labels(data, run.picks))
        run.advance()
        shutil.rmtree(out / "round-1", ignore_errors=True)
    assert [(stage.labels, stage.audit.images) for stage in run.results.stages[1:]] == [(3, 6), (6, 6)]


def test_validation_leaves_out_former_source_images_and_can_lose_a_target_or_be_dropped(data, tmp_path, out):
    run, check = start(data, out), tmp_path / "check"
    write_image(check, "street/red/new.png")
    shutil.move(data / "studio/red/02.png", check / "street/red")
    shutil.rmtree(data / "street")
    run.advance(validation=check)
    assert (run.results.stages[1].validation.images, run.results.stages[1].changed) == (1, None)
    shutil.rmtree(check)
    with pytest.raises(InputError, match="--no-validation"):
        run.advance()
    run.advance(validation=False)
    assert run.results.stages[2].validation is None


def test_folders_that_come_later(data, out):
    run = start(data, out, targets="street")
    shutil.copytree(data / "street", data / "attic")
    write_image(data, "attic/new.png")
    (data / "studio/red").rename(data / "studio/Red")
    run.add_labels({"attic/new.png": "red"}, targets="attic,street")
    run.advance(targets="attic,street")
    assert run.classes == list(CLASSES)
    assert {name: each.images for name, each in run.results.stages[1].domains.items()} == {"attic": 1, "street": 12}
