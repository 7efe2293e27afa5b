"""The run folder: the one place that knows its files. docs/run-folder.md describes them."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, ValidationError

from d3gu_ext.data import ranks
from d3gu_ext.data.errors import InputError
from d3gu_ext.data.text import read_text
from d3gu_ext.labelling.ledger import Ledger
from d3gu_ext.labelling.records import Label, Question
from d3gu_ext.report.analyses import Overview
from d3gu_ext.report.results import Diagnostics, JobResults, Results
from d3gu_ext.runs.files import remove_partial_files, write_atomically
from d3gu_ext.runs.manifest import FORMAT, Format, Manifest
from d3gu_ext.runs.out_folder import OutFolder, is_run_folder

if TYPE_CHECKING:
    from torch import Tensor

FORMS = ("label.html", "label-studio.json", "label-studio.xml")  # what a job's round offers beside picks.csv

Record = TypeVar("Record", bound=BaseModel)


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


class RunFolder(OutFolder):
    def manifest(self) -> Manifest:
        if not (manifest := self.begun()):
            raise InputError(
                f"{self.path} is not a run folder; give the --out of experiment or start, or run that command again "
                "if it was stopped"
            )
        return manifest

    def begun(self) -> Manifest | None:
        if not is_run_folder(self.path):
            return None
        if (found := self._read("run.json", Format).format) != FORMAT:
            raise InputError(f"{self.path} is a run folder of format {found}, and this version reads format {FORMAT}")
        return self._read("run.json", Manifest)

    def save_manifest(self, manifest: Manifest) -> None:
        self._write("run.json", manifest)

    @ranks.first_only
    def tidy(self, stages: int) -> None:
        """A kill can leave a checkpoint half written, or one from within the last of the finished `stages`."""
        remove_partial_files(self.inside("checkpoints"))
        self.discard_unfinished(stages - 1)

    def results(self) -> Results:
        return self._read_if_there("results.json", Results) or Results()

    def job_results(self) -> JobResults:
        return self._read_if_there("results.json", JobResults) or JobResults()

    def any_results(self) -> Results | JobResults:
        return self.job_results() if self.manifest().job else self.results()

    def has_model(self) -> bool:
        return (self.path / "results.json").exists()

    @ranks.first_only
    def finish_stage(self, weights: dict[str, Tensor], results: Results | JobResults) -> None:
        """A stage counts as done once `results.json` lists it, so that file is written after the weights."""
        stage = len(results.stages) - 1
        _save(self._checkpoint(stage), weights)
        self._write("results.json", results)
        self.discard_unfinished(stage)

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

    @ranks.first_only
    def discard_unfinished(self, stage: int) -> None:
        self._unfinished(stage).unlink(missing_ok=True)

    def round_file(self, number: int, name: str) -> Path:
        return self.inside(f"round-{number}/{name}")

    def has_forms(self, number: int) -> bool:
        return all(self.round_file(number, name).exists() for name in FORMS)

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
        stages = self.job_results().stages  # first, since a command that is running writes them last
        ledger = self._read_if_there("labels.json", Ledger) or Ledger()
        if any(stage.revision > ledger.revision for stage in stages):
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
        if not (saved := self._read_if_there(f"round-{number}/prototypes.json", Prototypes)):
            return []
        classes = set(self.manifest().classes)  # a job may have dropped one since
        return [each for each in saved.prototypes if each.label in classes]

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
        write_atomically(self.round_file(number, "overview.json"), json.dumps(overview.model_dump()).encode())

    def overview(self, number: int) -> Overview | None:
        return self._read_if_there(f"round-{number}/overview.json", Overview)

    def _checkpoint(self, stage: int) -> Path:
        return self.inside(f"checkpoints/stage-{stage}.safetensors")

    def _unfinished(self, stage: int) -> Path:
        return self.inside(f"checkpoints/stage-{stage}-unfinished.safetensors")

    def _read(self, name: str, kind: type[Record]) -> Record:
        try:
            return kind.model_validate(json.loads(read_text(self.inside(name))))
        except (json.JSONDecodeError, ValidationError) as error:
            raise InputError(
                f"{self.path / name} is damaged, or another program's; restore it, or choose another --out"
            ) from error

    def _read_if_there(self, name: str, kind: type[Record]) -> Record | None:
        return self._read(name, kind) if self.inside(name).exists() else None

    def _write(self, name: str, record: BaseModel) -> None:
        write_atomically(self.inside(name), f"{json.dumps(record.model_dump(), indent=2)}\n".encode())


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
