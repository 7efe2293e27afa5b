"""Tasks and a labelling config for Label Studio, and its three exports: JSON, JSON-MIN and CSV."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from d3gu_ext.data.errors import InputError
from d3gu_ext.labelling.records import SKIP, UNUSABLE, Entry, Question
from d3gu_ext.labelling.rendering import render

_ADDRESS = re.compile(r"^.*?/data/(?:local-files/\?d=|upload/\d+/(?:[0-9a-f]{8}-)?)")

Json = Mapping[str, Any]


def config(classes: Sequence[str]) -> bytes:
    # Only the JSON export keeps a press of Label Studio's own Skip button, so skipping is a choice too.
    return render("label-studio.xml", choices=[*classes, SKIP, UNUSABLE])


def tasks(questions: Sequence[Question], previews: Sequence[str]) -> bytes:
    """Each task holds its image, so the server needs no access to the data folder."""
    return json.dumps(list(map(_task, questions, previews)), indent=1).encode()


def json_entries(file: Path, text: str) -> list[Entry]:
    try:
        return [entry for item in json.loads(text) for row in _as_rows(item) for entry in row_entries(file, row)]
    except json.JSONDecodeError as error:
        raise InputError(f"{file}, line {error.lineno}: not valid JSON, {error.msg}") from None
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        raise InputError(f"{file} is not Label Studio's JSON or JSON-MIN export of a project with choices") from None


def row_entries(file: Path, row: Json) -> Iterator[Entry]:
    """The choices in one annotation, as JSON-MIN and CSV lay it out."""
    path = str(row.get("path") or unquote(_ADDRESS.sub("", row["image"])))
    by = f"Label Studio's annotator {row.get('annotator')}"
    for choice in _choices(row.get("label")):
        yield Entry(path, str(choice), str(row.get("sample_id", "")), by, f"{file}, task {row.get('id')}")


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
        if annotation.get("was_cancelled") or annotation.get("skipped"):
            choices = [SKIP]
        else:
            results = [result for result in annotation["result"] if result["type"] == "choices"]
            choices = [choice for result in results for choice in result["value"]["choices"]]
        user = annotation.get("completed_by")
        annotator = user.get("email") if isinstance(user, dict) else user
        yield {**item["data"], "id": item.get("id"), "annotator": annotator, "label": {"choices": choices}}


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
