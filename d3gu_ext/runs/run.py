"""`Run`: the steps of a labelling job. Only those that train or predict load torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from d3gu_ext.data import ranks
from d3gu_ext.data.domains import unpacked
from d3gu_ext.data.errors import InputError, some
from d3gu_ext.data.progress import Progress
from d3gu_ext.data.tree import require_folder
from d3gu_ext.labelling.answers import Source
from d3gu_ext.labelling.ledger import Receipt
from d3gu_ext.labelling.names import ClassNames
from d3gu_ext.labelling.records import DISPUTED, Label, Question
from d3gu_ext.report.results import JobResults, Results, is_finished
from d3gu_ext.runs.files import require_writable
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.intake import folders_of, take_in, without_classes
from d3gu_ext.runs.manifest import Job, Manifest, adjustable
from d3gu_ext.training.settings import parse_settings

if TYPE_CHECKING:
    from torch import nn

    from d3gu_ext.runs.prediction import Prediction
    from d3gu_ext.runs.trained import TrainedModel
    from d3gu_ext.samplers import Sampler


class Run:
    """A run folder. Nothing is kept in memory, so each step may be taken by another process; see docs/labelling.md.

    Input that cannot be used raises `InputError`, a `ValueError`.

    >>> run = Run.start("data", source="studio", out="run")
    >>> run.add_labels({pick.path: ask_a_person(pick) for pick in run.picks})
    >>> run.advance()
    >>> run.export("model.onnx")
    """

    def __init__(self, folder: RunFolder, data: Path | None, options: dict[str, Any], progress: Progress) -> None:
        self._folder, self._data, self._options, self._progress = folder, data, options, progress

    @classmethod
    @ranks.joined()
    def start(
        cls,
        data: str | Path,
        *,
        out: str | Path,
        labels: Source | Sequence[Source] = (),
        add_classes: Sequence[str] = (),
        validation: str | Path | None = None,
        audit: int = 0,
        config: str | Path | None = None,
        quiet: bool = False,
        **settings: Any,
    ) -> Self:
        """Trains on the source and on any `labels`, and writes round 1. `settings` are as for `experiment`."""
        from d3gu_ext.runs import jobs

        folder, progress = RunFolder(out), Progress(quiet)
        job = _changed(Job(data=str(_absolute(data))), validation, audit)
        sources = [labels] if isinstance(labels, str | Path | Mapping) else labels
        config = Path(config).expanduser() if config else None
        jobs.start(folder, job, dict(settings), config, sources, add_classes, progress)
        stored = folder.manifest().settings
        backbone, sampler = settings.get("backbone"), settings.get("sampler", stored.sampler)
        return cls.open(out, backbone=backbone, sampler=sampler, device=stored.device, quiet=quiet)

    @classmethod
    def open(
        cls,
        folder: str | Path,
        *,
        data: str | Path | None = None,
        backbone: str | Path | nn.Module | None = None,
        sampler: str | Sampler | None = None,
        device: str = "auto",
        quiet: bool = False,
    ) -> Self:
        """Opens a job's folder, or an experiment's for its results and model.

        `data` and `backbone` say where the data folder and a weights file are now. A backbone or a sampler that is
        your own code must be given again, since a run folder is never trusted to name code.
        """
        run_folder = RunFolder(folder)
        run_folder.manifest()
        options = {"backbone": backbone, "sampler": sampler, "device": device}
        return cls(run_folder, _absolute(data) if data else None, options, Progress(quiet))

    @property
    def folder(self) -> Path:
        return self._folder.path

    @property
    def classes(self) -> list[str]:
        return self._folder.manifest().classes

    @property
    def results(self) -> JobResults | Results:
        """What `results.json` holds."""
        return self._folder.any_results()

    @property
    def round(self) -> int:
        """The number of the round that is open."""
        return len(self.results.stages)

    @property
    def picks(self) -> list[Question]:
        """The images of the open round that have no answer yet."""
        answered = {label.sha256 for label in self.labels if label.label != DISPUTED}
        return [question for question in self._folder.questions(self.round) if question.sha256 not in answered]

    @property
    def labels(self) -> list[Label]:
        """What each answered picture counts as: a class, "(skip)", "(unusable)" or "(disputed)"."""
        self._job(self._folder.manifest())
        return list(self._folder.ledger().labels.values())

    @property
    def is_ready(self) -> bool:
        """Whether the model has seen every stored answer, and the next round is written if there is one.

        For an experiment, whether it is finished.
        """
        results = self.results
        if isinstance(results, Results):
            return is_finished(self._folder.manifest().settings, results)
        if not results.stages or results.stages[-1].revision < self._folder.ledger().revision:
            return False
        return not results.stages[-1].askable or self._folder.has_forms(len(results.stages))

    @ranks.joined()
    def add_labels(
        self,
        *sources: Source,
        add_classes: Sequence[str] = (),
        drop_classes: Sequence[str] = (),
        targets: str | Sequence[str] | None = None,
    ) -> Receipt:
        """Stores all answers of these files or mappings from path to class, or none if any cannot be used.

        `drop_classes` must be no image's label once these answers are in. `targets` are the folders to find images in,
        if the next `advance` will change them.
        """
        with self._folder.lock():
            manifest = self._folder.manifest()
            settings = parse_settings(manifest.settings.model_dump() | _given({"targets": targets}))
            folders = folders_of(self._located(manifest), settings)
            classes = ClassNames(folders.classes(manifest.classes), add_classes).names
            ledger, receipt = take_in(self._folder, folders, classes, sources, self._folder.questions(self.round))
            dropping = manifest.not_yet_dropped(drop_classes)
            if dropping and settings.from_run and not self.round:  # that model's outputs would get the wrong names
                raise InputError(f"{self.folder} has not taken over its model yet; continue it before you drop a class")
            kept = without_classes(classes, dropping, folders, ledger) if dropping else classes
            if new := classes[len(manifest.classes) :]:  # first, so that a kill leaves no label without its class
                manifest.classes = classes
                self._folder.save_manifest(manifest)
                self._progress.say(f"New classes: {some(new)}")
            self._folder.save_ledger(ledger)
            if dropping:  # last, for the same reason
                self._folder.discard_unfinished(self.round)  # its outputs are in the former order
                self._folder.save_manifest(manifest.keeping(kept, self.round))
                self._progress.say(f"Dropped classes: {some(dropping)}")
        if sources:
            self._progress.say(str(receipt))
        return receipt

    @ranks.joined()
    def advance(
        self,
        *,
        budget: int | None = None,
        targets: str | Sequence[str] | None = None,
        validation: str | Path | Literal[False] | None = None,
        audit: int | None = None,
        skip_broken: bool | None = None,
        **settings: Any,
    ) -> None:
        """Trains on what is new and writes the next round. The arguments hold for later rounds too.

        `validation=False` drops the validation folder. `settings` may change the rates, batches and `stage_steps`.
        """
        from d3gu_ext.runs import jobs

        settings = adjustable(settings) | {"budget": budget, "targets": targets, "skip_broken": skip_broken}
        with self._folder.lock():
            manifest = self._folder.manifest()
            job = _changed(self._located(manifest), validation, audit)
            if job.validation and not Path(job.data, job.validation).is_dir():
                raise InputError(
                    f"the validation folder is no longer at {Path(job.data, job.validation)}; say where it is with "
                    "--validation, or go on with --no-validation"
                )
            jobs.advance(self._folder, manifest, job, _given(self._options | settings), self._progress)

    def predict(
        self, images: str | Path, *, out: str | Path | None = None, skip_broken: bool = False
    ) -> list[Prediction]:
        """The class and confidence of an image, or of each one below a folder, also written to the CSV file `out`."""
        from d3gu_ext.runs.prediction import predict

        out = _writable(out) if out else None
        return predict(self._trained_model, Path(images).expanduser(), out, skip_broken, self._progress)

    def export(self, out: str | Path) -> None:
        """Writes the last stage's model as an ONNX file."""
        from d3gu_ext.runs.export import export

        export(self._trained_model, _writable(out))

    def _trained_model(self) -> TrainedModel:
        from d3gu_ext.runs.trained import load_model

        return load_model(self._folder, _given(self._options))

    def _job(self, manifest: Manifest) -> Job:
        if manifest.job is None:
            raise InputError(f"{self.folder} holds an experiment, which takes no answers; d3gu-run start begins a job")
        return manifest.job

    def _located(self, manifest: Manifest) -> Job:
        job = self._job(manifest)
        if self._data:
            moved = unpacked(self._data, self._folder.is_for_runs, manifest.settings.source)
            return job.model_copy(update={"data": str(moved)})
        if not Path(job.data).is_dir():
            raise InputError(f"the data folder is no longer at {job.data}; say where it is with --data")
        return job


def _changed(job: Job, validation: str | Path | Literal[False] | None, audit: int | None) -> Job:
    if audit is not None:
        if not isinstance(audit, int) or audit < 0:
            raise InputError(f"audit must be a number of images, got {audit!r}")
        job = job.model_copy(update={"audit": audit})
    if validation is False:
        job = job.model_copy(update={"validation": None})
    elif validation is not None:
        path = _absolute(validation)
        require_folder(path, "validation")
        if Path(job.data).is_relative_to(path):
            raise InputError(f"the validation folder {path} holds the data folder; it needs images of its own")
        inside = path.is_relative_to(job.data)  # it then moves with the data
        job = job.model_copy(update={"validation": (path.relative_to(job.data) if inside else path).as_posix()})
    return job


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _writable(out: str | Path) -> Path:
    require_writable(path := Path(out).expanduser())
    return path


def _absolute(path: str | Path) -> Path:
    return Path(path).expanduser().resolve()
