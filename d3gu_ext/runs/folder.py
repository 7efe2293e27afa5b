"""The run folder: the one place that knows its files. docs/experiments.md and docs/labelling.md describe them."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import filelock
from pydantic import BaseModel, ValidationError

from d3gu_ext.data import ranks
from d3gu_ext.data.errors import InputError
from d3gu_ext.data.text import read_text
from d3gu_ext.data.tree import subfolders
from d3gu_ext.labelling.ledger import Ledger
from d3gu_ext.labelling.records import Label, Question
from d3gu_ext.report.analyses import Overview
from d3gu_ext.report.results import Diagnostics, JobResults, Results
from d3gu_ext.runs.files import remove_partial_files, write_atomically
from d3gu_ext.training.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1
FORMS = ("label.html", "label-studio.json", "label-studio.xml")  # what a job's round offers beside picks.csv
_LOCK = ".lock"
# These leave finished stages valid.
FREE_SETTINGS = {"stages", "device", "compile", "checkpoint_minutes", "skip_broken", "lists"}

Record = TypeVar("Record", bound=BaseModel)


class Format(BaseModel):
    format: int = FORMAT


class Job(BaseModel):
    """What a labelling job has beside its settings. All of it may change between rounds."""

    data: str
    validation: str | None = None  # its path from `data`, if it lies there
    audit: int = 0


class Dropped(BaseModel):
    """A class that a job has given up. The checkpoints of its first `stages` may have an output for it."""

    index: int  # among the classes of that time
    stages: int


class Manifest(Format):
    """What makes a run this run and no other."""

    settings: Settings
    classes: list[str]  # a job's can grow, so a checkpoint may know only the first of them
    backbone_hash: str
    data_hash: str | None = None  # of an experiment
    job: Job | None = None
    cpu_bf16: bool = False  # whether precision auto may mean bf16 on a CPU; not in a run from before it could
    heif: bool = False  # whether an experiment takes in HEIF images; likewise
    mends: bool = False  # whether it takes in unended JPEGs, and a list's paths in another case; likewise
    dropped: list[Dropped] = []


class Questions(BaseModel):
    questions: list[Question]


class Round(BaseModel):
    labels: list[Label]


class Prototype(BaseModel):
    """An image that LAMDA labelled with the model's own guess."""

    path: str
    label: str
    confidence: float


class Prototypes(BaseModel):
    prototypes: list[Prototype]


class Sets(BaseModel):
    sets: dict[str, list[str]]  # the paths of the images that the sampler set apart for training


class Inherited(BaseModel):
    taught: list[str]  # the hashes of the target images whose labels went into the model that a run started from


def is_run_folder(path: Path) -> bool:
    return (path / "run.json").is_file()


def holds_only_runs(path: Path) -> bool:
    """Runs are often kept in the data folder, where they must not pass for domains."""
    if is_run_folder(path) or (path / _LOCK).exists():
        return True
    inner = subfolders(path)
    return bool(inner) and all(map(holds_only_runs, inner))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def manifest(self) -> Manifest:
        if not is_run_folder(self.path):
            raise InputError(f"{self.path} is not a run folder; give the one that was --out")
        if (found := self._read("run.json", Format).format) != FORMAT:
            raise InputError(f"{self.path} is a run folder of format {found}, and this version reads format {FORMAT}")
        return self._read("run.json", Manifest)

    def with_classes(self, manifest: Manifest, classes: list[str]) -> Manifest:
        """`classes` are the manifest's in their order, less some and with others at the end."""
        kept, stages = set(classes), len(self.job_results().stages)
        gone = [Dropped(index=index, stages=stages) for index, name in enumerate(manifest.classes) if name not in kept]
        return manifest.model_copy(update={"classes": classes, "dropped": [*manifest.dropped, *reversed(gone)]})

    def save_manifest(self, manifest: Manifest) -> None:
        self._write("run.json", manifest)

    def lock(self) -> AbstractContextManager[None]:
        """Keeps other commands out."""

        def acquire() -> AbstractContextManager[object]:
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                return filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
            except filelock.Timeout:
                raise InputError(f"another command is running in {self.path}; wait for it to end") from None

        return ranks.held_by_first(acquire)

    @ranks.first_only
    def tidy(self, stages: int) -> None:
        """A kill can leave a file half written, or the last save of the last of the finished `stages`."""
        remove_partial_files(self.path / "checkpoints")
        self._unfinished(stages - 1).unlink(missing_ok=True)

    def results(self) -> Results:
        return self._read_if_there("results.json", Results) or Results()

    def job_results(self) -> JobResults:
        return self._read_if_there("results.json", JobResults) or JobResults()

    def has_model(self) -> bool:
        return (self.path / "results.json").exists()

    @ranks.first_only
    def finish_stage(self, weights: dict[str, Tensor], results: Results | JobResults) -> None:
        """A stage counts as done once `results.json` lists it, so that file is written after the weights."""
        stage = len(results.stages) - 1
        _save(self._checkpoint(stage), weights)
        self._write("results.json", results)
        self._unfinished(stage).unlink(missing_ok=True)

    def weights(self, stage: int) -> dict[str, Tensor]:
        """Without the outputs of classes that have been dropped since."""
        weights = _load(self._checkpoint(stage))
        for dropped in [each for each in self.manifest().dropped if stage < each.stages]:
            kept = [row for row in range(len(weights["classifier.weight"])) if row != dropped.index]
            weights |= {name: rows[kept] for name, rows in weights.items() if name.startswith("classifier.")}
        return weights

    def save_inherited(self, taught: Iterable[str]) -> None:
        self._write("inherited.json", Inherited(taught=sorted(taught)))

    def inherited(self) -> set[str]:
        saved = self._read_if_there("inherited.json", Inherited)
        return set(saved.taught if saved else ())

    def save_unfinished(self, stage: int, state: dict[str, Tensor]) -> None:
        _save(self._unfinished(stage), state)

    def unfinished(self, stage: int) -> dict[str, Tensor] | None:
        return _load(self._unfinished(stage)) if self._unfinished(stage).exists() else None

    def round_file(self, number: int, name: str) -> Path:
        return self.path / f"round-{number}" / name

    def save_questions(self, number: int, questions: list[Question]) -> None:
        self._write(f"round-{number}/questions.json", Questions(questions=questions))

    def questions(self, number: int) -> list[Question]:
        asked = self._read_if_there(f"round-{number}/questions.json", Questions)
        return asked.questions if asked else []

    def all_questions(self) -> list[Question]:
        """Of every round of a labelling job."""
        rounds = range(1, len(self.job_results().stages) + 1)
        return [question for number in rounds for question in self.questions(number)]

    def offer(self, number: int, name: str, content: bytes) -> None:
        """Writes a file for a person. One that is there may hold their work, and stays."""
        if not self.round_file(number, name).exists():
            write_atomically(self.round_file(number, name), content)

    def save_ledger(self, ledger: Ledger) -> None:
        self._write("labels.json", ledger)

    def ledger(self) -> Ledger:
        ledger = self._read_if_there("labels.json", Ledger) or Ledger()
        if any(stage.revision > ledger.revision for stage in self.job_results().stages):
            raise InputError(
                f"{self.path / 'labels.json'} is missing, or lacks labels that were trained on; restore it"
            )
        return ledger

    def save_labels(self, number: int, labels: list[Label]) -> None:
        self._write(f"round-{number}/labels.json", Round(labels=labels))

    def labels(self, number: int) -> list[Label] | None:
        answered = self._read_if_there(f"round-{number}/labels.json", Round)
        return answered.labels if answered else None

    def save_prototypes(self, number: int, prototypes: list[Prototype]) -> None:
        self._write(f"round-{number}/prototypes.json", Prototypes(prototypes=prototypes))

    def prototypes(self, number: int) -> list[Prototype]:
        saved = self._read_if_there(f"round-{number}/prototypes.json", Prototypes)
        classes = set(self.manifest().classes)  # a job may have dropped one since
        return [each for each in saved.prototypes if each.label in classes] if saved else []

    def save_sets(self, number: int, sets: dict[str, list[str]]) -> None:
        self._write(f"round-{number}/sets.json", Sets(sets=sets))

    def sets(self, number: int) -> dict[str, list[str]]:
        saved = self._read_if_there(f"round-{number}/sets.json", Sets)
        return saved.sets if saved else {}

    def save_diagnostics(self, number: int, diagnostics: Diagnostics) -> None:
        self._write(f"round-{number}/diagnostics.json", diagnostics)

    def diagnostics(self, number: int) -> Diagnostics | None:
        return self._read_if_there(f"round-{number}/diagnostics.json", Diagnostics)

    def save_overview(self, number: int, overview: Overview) -> None:
        if self.overview(number) != overview:  # a round that is picked again after a kill has it already
            write_atomically(self.round_file(number, "overview.json"), json.dumps(overview.model_dump()).encode())

    def overview(self, number: int) -> Overview | None:
        return self._read_if_there(f"round-{number}/overview.json", Overview)

    def _checkpoint(self, stage: int) -> Path:
        return self.path / "checkpoints" / f"stage-{stage}.safetensors"

    def _unfinished(self, stage: int) -> Path:
        return self.path / "checkpoints" / f"stage-{stage}-unfinished.safetensors"

    def _read(self, name: str, kind: type[Record]) -> Record:
        try:
            return kind.model_validate(json.loads(read_text(self.path / name)))
        except (json.JSONDecodeError, ValidationError) as error:
            raise InputError(
                f"{self.path / name} is damaged, or another program's; restore it, or choose another --out"
            ) from error

    def _read_if_there(self, name: str, kind: type[Record]) -> Record | None:
        return self._read(name, kind) if (self.path / name).exists() else None

    def _write(self, name: str, record: BaseModel) -> None:
        write_atomically(self.path / name, f"{json.dumps(record.model_dump(), indent=2)}\n".encode())


def _save(path: Path, tensors: dict[str, Tensor]) -> None:
    import safetensors.torch  # here, so that reading the other files loads no torch

    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(copies))


def _load(path: Path) -> dict[str, Tensor]:
    import safetensors.torch

    try:
        return safetensors.torch.load_file(path)
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise InputError(f"the checkpoint {path} is missing or damaged; restore it, or choose another --out") from error
