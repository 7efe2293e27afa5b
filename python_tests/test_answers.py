"""Answers as people, spreadsheets and Label Studio hand them in."""

import json
import os
import shutil
import sys
from xml.etree import ElementTree

import pytest
from image_folders import files_in, write_image
from jobs import fill_in, read_csv, start, stored, write_csv, write_job_data, write_labels

from d3gu_ext.data.errors import InputError
from d3gu_ext.labelling import label_studio
from d3gu_ext.labelling.names import ClassNames

A, B, C = "street/0.jpg", "street/1.jpg", "shop/2026-03/camera-2/2.jpg"
AWKWARD = ['<b>&"é', "=1+1"]
BOXES = json.dumps([{"data": {"image": A}, "annotations": [{"result": [{"value": {"rectanglelabels": ["red"]}}]}]}])


@pytest.fixture
def data(tmp_path):
    return write_job_data(tmp_path / "data")


@pytest.fixture
def run(data, tmp_path):
    return start(data, tmp_path / "run", add_classes=AWKWARD, pretrain_steps=1, stage_steps=1)


def given(run, text, name="answers.csv"):
    path = run.folder.parent / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return run.add_labels(path)


@pytest.mark.parametrize(
    "text",
    [
        f"path,label\n{A},blue\n{C},=1+1\n",
        f'\ufeffMy labels;;\r\n;;\r\n Label ;notes; PATH\r\n BLUE ;"a;\nb"; {A.upper()} \r\n;;\r\n\r\n\'=1+1;;{C}\r\n',
        f"sep=\t\nfilename\tlabel\n.\\street\\0.jpg\tblue\nfilename\tlabel\n{B}\ncamera-2/2.jpg\t=1+1",
        f'path, suggestion, label\r"{A}", red, "blue"\r{B}, red,\r{C}, red, =1+1,,\r',
    ],
)
def test_a_spreadsheets_file_gives_what_a_clean_one_does(run, text):
    given(run, text)
    assert stored(run) == {A: "blue", C: "=1+1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{B},gren", "line 3: unknown class 'gren'; the nearest is 'green'.*--add-class=gren"),
        (f"{B},a'; b", """--add-class='a'"'"'; b'"""),
        ("1.jpg,red", "'1.jpg' could be .*camera-2/1.jpg, street/1.jpg"),
        ("studio/red/02.png,red", "no target image is called"),
        ("elsewhere/street/1.jpg,red", "no target image is called"),
        (",red", "a label without a path"),
        (f"{B},red,blue", "line 3: more cells than the header"),
        (f'"{B},red\n{C},red', "line 3: a quotation mark"),
        (f"{B},x\nnone.jpg,red\n{C},x", r"3 answers .*\n.*line 3 and 1 more: unknown.*\n.*line 4: no target"),
    ],
)
def test_one_bad_row_stores_nothing(run, text, message):
    before = files_in(run.folder)
    with pytest.raises(InputError, match=message):
        given(run, f"path,label\n{A},blue\n{text}\n")
    assert files_in(run.folder) == before


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("predictions.csv", f"path,class,confidence\n{A},red,0.9", "needs a header with the columns path and label"),
        ("a.csv", f"path,label,Label\n{A},red,blue", "more than one column label"),
        ("a.csv", "path,label\né".encode("cp1252"), "not UTF-8"),
        ("a.xlsx", "PK", "is a workbook"),
        ("a.json", "[{", "not valid JSON"),
        ("a.json", '{"a.jpg": "red"}', "not Label Studio's"),
        ("a.json", '[{"image": "/data/upload/1/3fa9c1d2-1.jpg", "label": "red"}]', "'1.jpg' could be"),
        ("a.csv", f"annotation_id,image,colour\n1,{A},red", "has no label, but colour"),
        ("a.json", BOXES, "has no label, but results of another kind"),
    ],
)
def test_a_file_of_another_kind_is_refused_with_the_cause(run, name, text, message):
    with pytest.raises(InputError, match=message):
        given(run, text, name)


def test_class_names_are_matched_loosely_only_where_that_is_safe():
    classes = ClassNames(["Mug", "mug", "007", "skip", "café"], new=["CAFÉ", " tea cup ", "Tea_Cup", "کتاب\u200cها"])
    assert classes.names[5:] == ["tea cup", "کتاب\u200cها"]
    written = ["Mug", "7.0", "Skip", "(skip)", "Unusable", "cafe\u0301"]
    assert list(map(classes.find, written)) == ["Mug", "007", "skip", "(skip)", "(unusable)", "café"]
    with pytest.raises(InputError, match="could be 'Mug' or 'mug'"):
        classes.find("MUG")
    with pytest.raises(InputError, match="cannot be called"):
        ClassNames(["a"], new=["(Skip)"])


def test_suggestions_are_never_labels(run):
    run.add_labels(run.folder / "round-1/picks.csv", run.folder / "round-1/label-studio.json")
    run.advance()
    assert (run.labels, run.round) == ([], 1)


def test_an_old_file_does_not_undo_a_correction_but_an_edited_one_counts(run, tmp_path):
    first = write_labels(tmp_path / "first.csv", {A: "red"})
    run.add_labels(first)
    assert run.add_labels(write_labels(tmp_path / "fix.csv", {A: "blue"})).corrected == [f"{A}: red to blue"]
    assert run.add_labels(write_labels(first, {A: "red", B: "green"})).outdated == [f"{A} stays blue, not red"]
    assert stored(run) == {A: "blue", B: "green"}
    for label in ("green", "red", "(skip)"):
        run.add_labels(write_labels(first, {A: label}))
        assert stored(run)[A] == label


def test_labellers_who_disagree_are_asked_again(run, tmp_path):
    ann = write_labels(tmp_path / "ann.csv", {A: "blue", B: "green", C: "red"})
    run.add_labels(ann, write_labels(tmp_path / "bob.csv", {A: "red", B: "skip", C: "red"}))
    run.add_labels(ann)
    run.add_labels(write_labels(tmp_path / "cy.csv", {C: "skip"}))
    assert stored(run) == {A: "(disputed)", B: "green", C: "red"}
    run.advance()
    assert run.results.stages[1].labels == 2
    assert [(pick.path, pick.purpose) for pick in run.picks[3:]] == [(A, "dispute")]
    run.add_labels(ann, fill_in(run, ["", "", "", "blue"]))
    assert stored(run)[A] == "blue"


def test_a_late_answer_stays_with_the_picture_that_was_shown(run, data, tmp_path):
    moved, replaced, _ = run.picks
    file = fill_in(run, ["red", "blue"])
    (data / moved.path).rename(data / "street/moved.jpg")
    write_image(data, replaced.path, "yellow")
    assert run.add_labels(file).replaced == [replaced.path]
    assert {label.sha256: label.label for label in run.labels} == {moved.sha256: "red", replaced.sha256: "blue"}
    run.advance(budget=30)
    assert run.results.stages[1].labels == 1
    asked = [pick.path for pick in run.picks]
    assert replaced.path in asked and "street/moved.jpg" not in asked
    with pytest.raises(InputError, match="has held several pictures"):
        run.add_labels(write_labels(tmp_path / "bare.csv", {replaced.path: "red"}))
    run.add_labels({replaced.path: "green"}, file)
    assert [label.label for label in run.labels if label.path == replaced.path] == ["blue", "green"]


def test_a_label_by_path_never_passes_to_the_next_picture_of_that_name(run, data, tmp_path):
    run.add_labels(write_labels(tmp_path / "mine.csv", {A: "blue"}))
    before = run.labels
    write_image(data, A, "red")
    assert run.add_labels(tmp_path / "mine.csv").replaced == [A]
    with pytest.raises(InputError, match="has held several pictures"):
        run.add_labels(write_labels(tmp_path / "mine.csv", {A: "red"}))
    assert run.labels == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_a_file_name_that_is_no_text_can_be_answered(data, tmp_path):
    name = os.fsdecode(b"attic/caf\xe9.jpg")
    shutil.move(write_image(data, "attic/1.jpg"), data / name)
    run = start(data, tmp_path / "run", targets="attic")
    run.add_labels(fill_in(run, ["red"]))
    assert stored(run) == {name: "red"}


def test_a_copied_row_with_another_path_is_refused(run, tmp_path):
    first, second, _ = read_csv(run.folder / "round-1/picks.csv")
    with pytest.raises(InputError, match="sample_id belongs to another picture"):
        run.add_labels(write_csv(tmp_path / "a.csv", [first | {"path": second["path"], "label": "red"}]))


def annotation(user, *choices, **more):
    result = [{"from_name": "label", "to_name": "image", "type": "choices", "value": {"choices": choices}}]
    return {"completed_by": user, "result": result if choices else [], **more}


@pytest.mark.parametrize("form", ["json", "json-min", "csv"])
def test_label_studios_exports_are_recognised(run, tmp_path, form):
    tasks = json.loads((run.folder / "round-1/label-studio.json").read_text())
    tasks += [{"data": {"image": f"http://host/data/local-files/?d=street%2F{n}.jpg"}} for n in range(12)]
    ours = [pick.path for pick in run.picks]
    other = next(n for n in range(12) if f"street/{n}.jpg" not in ours)
    answers = [(0, 1, [AWKWARD[0]]), (1, 1, ["red"]), (1, 2, ["blue"]), (2, 1, []), (3 + other, 1, ["red", "blue"])]
    expected = {ours[0]: AWKWARD[0], ours[1]: "(disputed)", f"street/{other}.jpg": "(disputed)"}
    if form == "json":
        for task, user, choices in answers:
            tasks[task].setdefault("annotations", []).append(annotation(user, *choices))
        tasks[2]["annotations"].append(annotation({"email": "a@example.com"}, "red", was_cancelled=True))
        given(run, json.dumps(tasks), "export.json")
        expected[ours[2]] = "(skip)"
    else:
        rows = [
            {"path": "", "sample_id": "", **tasks[task]["data"], "annotation_id": task, "annotator": user}
            | {"label": {"choices": choices} if len(choices) > 1 else "".join(choices)}
            for task, user, choices in answers
        ]
        if form == "csv":
            rows[-1]["label"] = json.dumps(rows[-1]["label"])
            rows[0]["image"] += "A" * 200_000  # as long as a photograph
            run.add_labels(write_csv(tmp_path / "export.csv", rows))
        else:
            given(run, json.dumps(rows), "export.json")
    assert stored(run) == expected


def test_uploads_to_a_project_from_label_studios_own_template_are_matched(run, data):
    write_image(data, "street/Photo (1).jpg")
    export = "annotation_id,choice,image\n1,red,/data/upload/1/3fa9c1d2-Photo_1.jpg"
    given(run, export)
    assert stored(run) == {"street/Photo (1).jpg": "red"}
    write_image(data, "shop/Photo_1.jpg")
    with pytest.raises(InputError, match=r"'Photo_1\.jpg' could be"):
        given(run, export)


def test_a_name_in_an_export_opens_no_file_outside_the_targets(run, data, monkeypatch):
    outside = write_image(data.parent, "private.jpg")
    monkeypatch.setattr(
        "d3gu_ext.labelling.pictures.content_hash",
        lambda path: pytest.fail(str(path)) if "private" in str(path) else None,
    )
    names = [str(outside), "../private.jpg", "street/../../private.jpg", "/data/local-files/?d=..%2Fprivate.jpg"]
    with pytest.raises(InputError, match="4 answers cannot be used"):
        given(run, json.dumps([{"image": name, "label": "red"} for name in names]), "export.json")


def test_label_studios_config_keeps_names_as_text():
    choices = list(ElementTree.fromstring(label_studio.config([*AWKWARD, "$5"])).iter("Choice"))
    assert [choice.get("value") for choice in choices] == [*AWKWARD, "＄5", "(skip)", "(unusable)"]
    assert choices[2].get("alias") == "$5"


def test_an_old_file_under_another_name_neither_undoes_a_correction_nor_settles_a_dispute(run, tmp_path):
    first = write_labels(tmp_path / "first.csv", {A: "red", B: "red"})
    run.add_labels(first, write_labels(tmp_path / "bob.csv", {B: "blue"}))
    run.add_labels(write_labels(tmp_path / "fix.csv", {A: "green"}))
    assert len(run.add_labels(shutil.copy(first, tmp_path / "first (1).csv")).outdated) == 2
    assert stored(run) == {A: "green", B: "(disputed)"}
    run.add_labels({A: "red"})
    assert stored(run)[A] == "red"


def test_copies_of_a_round_folder_are_different_labellers(run, tmp_path):
    for name, label in (("alice", "red"), ("bob", "skip")):
        (tmp_path / name / "round-1").mkdir(parents=True)
        receipt = run.add_labels(write_labels(tmp_path / name / "round-1/picks.csv", {A: label}))
    assert stored(run) == {A: "red"} and receipt.outdated == [f"{A} stays red, not (skip)"]


def test_a_bare_path_is_refused_once_an_unanswered_picks_name_is_reused(run, data, tmp_path):
    path = run.picks[0].path
    (data / path).rename(data / "street/kept.jpg")
    write_image(data, path, "yellow")
    for source in ({path: "blue"}, write_labels(tmp_path / "bare.csv", {path: "blue"})):
        with pytest.raises(InputError, match="has held several pictures"):
            run.add_labels(source)
