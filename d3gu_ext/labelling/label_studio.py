"""Tasks and a labelling config for Label Studio, and its three exports: JSON, JSON-MIN and CSV."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from d3gu_ext.data.errors import InputError, some
from d3gu_ext.labelling.records import SKIP, UNUSABLE, Entry, Question
from d3gu_ext.labelling.rendering import render

_LOCAL_FILE = re.compile(r"^.*?/data/local-files/\?d=")
_UPLOAD = re.compile(r"^.*?/data/upload/\d+/(?:[0-9a-f]{8}-)?")
_KNOWN_COLUMNS = {  # those of our tasks, and those that Label Studio adds
    *("image", "path", "domain", "sample_id", "id", "annotator", "annotation_id"),
    *("created_at", "updated_at", "lead_time", "agreement"),
}

Json = Mapping[str, Any]


def config(classes: Sequence[str]) -> bytes:
    # Only the JSON export keeps a press of Label Studio's own Skip button, so skipping is a choice too.
    return render("label-studio.xml", choices=[*classes, SKIP, UNUSABLE])


def tasks(questions: Sequence[Question], previews: Sequence[str]) -> bytes:
    """Each task holds its image, so the server needs no access to the data folder."""
    return json.dumps(list(map(_task, questions, previews)), indent=1).encode()


def json_entries(file: Path, text: str) -> list[Entry]:
    try:
        items = json.loads(text, object_hook=_without_picture)
        return list(row_entries(file, (row for item in items for row in _as_rows(item))))
    except json.JSONDecodeError as error:
        raise InputError(f"{file}, line {error.lineno}: not valid JSON, {error.msg}") from None
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        raise InputError(f"{file} is not Label Studio's JSON or JSON-MIN export of a project with choices") from None


def row_entries(file: Path, rows: Iterable[Json]) -> Iterator[Entry]:
    """The choices in annotations, as JSON-MIN and CSV lay them out: in a column that is named after the tag."""
    has_choices, unread = False, set[str]()
    for row in rows:
        uploaded = not row.get("path") and _UPLOAD.match(row["image"])
        path = str(row.get("path") or unquote((_UPLOAD if uploaded else _LOCAL_FILE).sub("", row["image"])))
        by, place = f"Label Studio's annotator {row.get('annotator')}", f"{file}, task {row.get('id')}"
        for choice in _choices(row.get("label", row.get("choice"))):  # the latter in Label Studio's own template
            has_choices = True
            yield Entry(path, str(choice), str(row.get("sample_id", "")), by, place, bool(uploaded))
        if row.get("annotation_id"):
            unread |= {name for name, value in row.items() if value and name not in _KNOWN_COLUMNS}
    if unread and not has_choices:
        raise InputError(
            f"{file} has no label, but {some(sorted(unread))}. "
            "The project needs a Choices tag, which for CSV and JSON-MIN must be named label"
        )


def _without_picture(item: dict[str, Any]) -> dict[str, Any]:
    """Pictures are nearly all of an export, and would double the memory that it needs."""
    return item | {"image": "data:"} if str(item.get("image")).startswith("data:") else item


def _task(question: Question, preview: str) -> Json:
    data = {"image": preview, "path": question.path, "domain": question.domain, "sample_id": question.sample_id}
    predictions = [
        {
            "model_version": "d3gu",  # a project shows the predictions of one version only
            "score": best.confidence,
            "result": [
                {"from_name": "label", "to_name": "image", "type": "choices", "value": {"choices": [best.label]}}
            ],
        }
        for best in question.guesses[:1]
    ]
    return {"data": data, "predictions": predictions}


def _as_rows(item: Json) -> Iterator[Json]:
    """A task of the full export as rows of JSON-MIN. Predictions and drafts are not answers."""
    if "data" not in item:
        yield item
        return
    for annotation in item.get("annotations", []):
        skipped = annotation.get("was_cancelled") or annotation.get("skipped")
        values = [{"choices": [SKIP]}] if skipped else [result.get("value", {}) for result in annotation["result"]]
        choices = [choice for value in values for choice in value.get("choices", [])]
        user = annotation.get("completed_by")
        annotator = user.get("email") if isinstance(user, dict) else user
        row = {**item["data"], "id": item.get("id"), "annotator": annotator, "label": choices}
        yield row | {"annotation_id": True, "results of another kind": values and not choices}


def _choices(label: Any) -> list[Any]:
    """Several choices come as an object, which the CSV spells as JSON."""
    if isinstance(label, str) and label.startswith('{"choices"'):
        with suppress(ValueError, RecursionError):
            label = json.loads(label)
    if isinstance(label, dict):
        label = label["choices"]
    if isinstance(label, list):
        return label
    return [] if label in (None, "") else [label]
