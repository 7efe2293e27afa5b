"""CSV files, as we write them for a spreadsheet and as it saves them."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from d3gu_ext.data.errors import InputError
from d3gu_ext.labelling.records import Entry, Question
from d3gu_ext.report.spreadsheet import to_csv, unguarded

COLUMNS = ("path", "domain", "suggestion", "confidence", "label", "sample_id")
_PATH_COLUMNS = ("path", "image", "file", "filename", "file_name", "filepath", "file_path", "image_path")
LONGEST_LINE = 50_000_000  # Label Studio's exports hold whole images
_MOST_TITLE_LINES, _LONGEST_HEADER = 100, 100_000

Row = tuple[int, dict[str, str]]  # a line's number, and its cells by column


def cells(question: Question) -> list[object]:
    """A row of `picks.csv`."""
    best = question.guesses[0] if question.guesses else None
    suggestion = (best.label, best.confidence) if best else ("", "")
    return [question.path, question.domain, *suggestion, "", question.sample_id]


def picks_csv(questions: Sequence[Question]) -> bytes:
    return to_csv(COLUMNS, map(cells, questions))


def read_table(file: Path, lines: Iterator[str]) -> tuple[list[str], Iterator[Row]]:
    """The header, which is the first line with a column of paths and one of labels, and the rows below it."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    for number, line in enumerate(islice(lines, _MOST_TITLE_LINES), start=1):
        for delimiter in ",;\t":
            reader = csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True)
            header = _column_names(next(reader, []))
            # Label Studio leaves out the labels' column if nobody chose a class.
            if {"label", "annotation_id"} & set(header) and set(_PATH_COLUMNS) & set(header):
                return header, _below(header, file, lines, delimiter, first_line=number + 1)
    raise InputError(f"{file} needs a header with the columns path and label, as in a round's picks.csv")


def sheet_entries(file: Path, rows: Iterable[Row]) -> Iterator[Entry]:
    by = str(file.resolve())
    for line, row in rows:
        if row.get("label"):
            path = next(row[column] for column in _PATH_COLUMNS if column in row)
            yield Entry(unguarded(path), unguarded(row["label"]), row.get("sample_id", ""), by, f"{file}, line {line}")


def _below(header: list[str], file: Path, lines: Iterator[str], delimiter: str, first_line: int) -> Iterator[Row]:
    for column in ("label", *_PATH_COLUMNS):
        if header.count(column) > 1:
            raise InputError(f"{file} has more than one column {column}; give each labeller's answers as a file")
    # Unless it is strict, the reader lets an unclosed quote swallow the rest of the file.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for row in reader:
            values = [value.strip() for value in row]
            if any(values[len(header) :]):
                raise InputError(
                    f"{file}, line {line}: more cells than the header has; quote a name with {delimiter!r}"
                )
            if _column_names(row) != header:  # which comes again where files were joined
                yield line, dict.fromkeys(header, "") | dict(zip(header, values, strict=False))
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"{file}, line {line}: a quotation mark is out of place ({error})") from None


def _column_names(row: Sequence[str]) -> list[str]:
    return ["_".join(name[:100].strip("\ufeff").lower().replace("-", " ").split()) for name in row]
