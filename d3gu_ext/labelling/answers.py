"""Reading answers from any of the forms they come in, and checking them all before any is kept."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from d3gu_ext.data.errors import InputError, count, listing
from d3gu_ext.data.text import read_lines, read_text
from d3gu_ext.labelling import label_studio
from d3gu_ext.labelling.names import ClassNames
from d3gu_ext.labelling.pictures import Pictures
from d3gu_ext.labelling.records import CALLER, Answer, Entry, Question
from d3gu_ext.labelling.sheet import LONGEST_LINE, read_table, sheet_entries

Source = str | Path | Mapping[str, str]  # a file, or labels by path

_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_MOST_MEGABYTES = 2000  # Label Studio's exports hold their images
_MOST_PROBLEMS = 200


def read_entries(source: Source, open_round: Iterable[Question]) -> Iterable[Entry]:
    if isinstance(source, Mapping):
        ids = {question.path: question.sample_id for question in open_round}
        return [
            Entry(str(path), str(label), ids.get(str(path), ""), CALLER, f"the label of {path}")
            for path, label in source.items()
            if label not in (None, "")
        ]
    file = Path(source).expanduser()
    if file.suffix.lower() in _WORKBOOKS:
        raise InputError(f"{file} is a workbook; save it as CSV UTF-8")
    if file.suffix.lower() == ".json":
        return label_studio.json_entries(file, read_text(file, _MOST_MEGABYTES))
    header, rows = read_table(file, read_lines(file, _MOST_MEGABYTES, LONGEST_LINE))
    if {"annotation_id", "image"} <= set(header):
        return label_studio.row_entries(file, (row for _, row in rows))
    return sheet_entries(file, rows)


def check(entries: Iterable[Entry], classes: ClassNames, pictures: Pictures) -> list[Answer]:
    """Raises one error that names every entry that cannot be used, up to a limit on the different problems."""
    answers = []
    places: dict[str, list[str]] = defaultdict(list)  # by problem
    for entry in entries:
        try:
            label = classes.find(entry.label)
            path, sha256 = pictures.find(entry, label)
        except InputError as problem:
            places[str(problem)].append(entry.place)
            if len(places) == _MOST_PROBLEMS:
                break
        else:
            answers.append(Answer(path=path, sha256=sha256, label=label, by=entry.by, round=entry.origin()[0]))
    if places:
        problems = [
            f"{first}{f' and {len(others):,} more' if others else ''}: {problem}"
            for problem, (first, *others) in places.items()
        ]
        bad = count(sum(map(len, places.values())), "answer")
        bad = f"at least {bad}" if len(places) == _MOST_PROBLEMS else bad
        raise InputError(f"{bad} cannot be used, so none was stored:{listing(problems)}")
    return answers
