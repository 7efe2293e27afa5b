"""Gathers what a run folder or a comparison's folder holds into the page of its report. This module loads no torch."""

from collections.abc import Callable, Iterable
from pathlib import Path

from d3gu_ext.data.decode import content_hash
from d3gu_ext.data.errors import InputError
from d3gu_ext.labelling.records import NO_CLASS, Label, Question
from d3gu_ext.report.analyses import Overview
from d3gu_ext.report.comparison_page import comparison_page
from d3gu_ext.report.experiment_page import experiment_page
from d3gu_ext.report.job_page import job_page
from d3gu_ext.report.page import Page, Pick
from d3gu_ext.report.sections import Round, shown_rounds
from d3gu_ext.report.thumbnails import some_of, thumbnails
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.out_folder import is_run_folder
from d3gu_ext.runs.stored_comparison import read_comparison


def gather(path: Path, data: Path | None) -> Page:
    if not is_run_folder(path):
        if (path / "pretraining").is_dir() or (path / "table.csv").is_file():
            return comparison_page(*read_comparison(path))
        if is_run_folder(path / "run"):  # the demo's
            return gather(path / "run", data)
        raise InputError(
            f"{path} is neither a run folder nor a comparison's; give the one that was --out, "
            "or run that command again if it was stopped"
        )
    folder = RunFolder(path)
    manifest = folder.manifest()
    if manifest.job is None:
        results = folder.results()
        rounds = _rounds(folder, len(results.stages), lambda number: folder.labels(number) or [], data)
        return experiment_page(manifest.settings, results, rounds)
    job_results, ledger = folder.job_results(), folder.ledger()
    rounds = _rounds(folder, len(job_results.stages), lambda _: ledger.labels.values(), data or Path(manifest.job.data))
    return job_page(manifest.settings, job_results, rounds, ledger.revision)


def _rounds(
    folder: RunFolder, last: int, labels_of: Callable[[int], Iterable[Label]], data: Path | None
) -> list[Round]:
    asked = {
        number: picked
        for number in range(1, last + 1)
        if (picked := [question for question in folder.questions(number) if question.purpose == "pick"])
    }
    rounds, shown = [], shown_rounds([*asked])
    for number, picked in asked.items():
        overview = _overview(folder, number, picked, data) if number in shown else Overview()
        labels = {label.sha256: label.label for label in labels_of(number)}
        picks = [_pick(each, labels.get(each.sha256), overview.thumbnails.get(each.path)) for each in picked]
        rounds.append(Round(number, picks, overview.map))
    return rounds


def _pick(question: Question, label: str | None, thumbnail: str | None) -> Pick:
    suggestion = question.guesses[0].label
    wrong = None if label is None or label in NO_CLASS else label != suggestion
    return Pick(question.path, question.domain, suggestion, label, wrong, thumbnail)


def _overview(folder: RunFolder, number: int, picked: list[Question], data: Path | None) -> Overview:
    """With the thumbnails that the round has not kept, as far as `data` has their pictures."""
    overview = folder.overview(number) or Overview()
    if data:
        lacking = [each for each in some_of(picked) if each.path not in overview.thumbnails]
        overview.thumbnails |= thumbnails(data, [each.path for each in lacking if _is_unchanged(each, data)])
    return overview


def _is_unchanged(picked: Question, data: Path) -> bool:
    return (data / picked.path).is_file() and (content_hash(data / picked.path) or b"").hex() == picked.sha256
