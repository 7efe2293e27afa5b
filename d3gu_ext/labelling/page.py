"""`label.html`: a round as one page that needs no server and no other file."""

from collections.abc import Sequence

from d3gu_ext.labelling.records import SKIP, UNUSABLE, Question
from d3gu_ext.labelling.rendering import render
from d3gu_ext.labelling.sheet import COLUMNS, cells
from d3gu_ext.report.spreadsheet import GUARDED


def label_page(
    run: str, number: int, classes: Sequence[str], questions: Sequence[Question], previews: Sequence[str]
) -> bytes:
    """`run` tells this run's answers from those of others that the same browser keeps."""
    images = [
        question.model_dump(include={"path", "purpose", "guesses"})
        | {"key": f"d3gu/{run}/{question.sample_id}", "cells": cells(question), "preview": preview}
        for question, preview in zip(questions, previews, strict=True)
    ]
    content = {
        "number": number,
        "classes": classes,
        "images": images,
        "skip": SKIP,
        "unusable": UNUSABLE,
        "columns": COLUMNS,
        "guarded": GUARDED,
    }
    return render("label.html", round=content)
