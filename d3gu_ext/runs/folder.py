"""The run folder: the one place that knows its files. docs/experiments.md describes them."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import filelock
import safetensors.torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from d3gu_ext.data.errors import InputError, some
from d3gu_ext.data.layout import subfolders, visible
from d3gu_ext.data.text import read_text
from d3gu_ext.report.results import Results
from d3gu_ext.runs.files import remove_partial_files, write_atomically
from d3gu_ext.training.settings import Settings

FORMAT = 1
_LOCK = ".lock"
_FREE_SETTINGS = {"stages", "device", "checkpoint_minutes", "skip_broken"}  # these leave finished stages valid

Record = TypeVar("Record", bound=BaseModel)


class Format(BaseModel):
    format: int = FORMAT


class Manifest(Format):
    """What makes a run this run and no other."""

    settings: Settings
    classes: list[str]
    data_hash: str
    backbone_hash: str


class Pick(NamedTuple):
    path: str
    domain: str
    suggestion: str
    confidence: float


class Label(BaseModel):
    path: str
    sha256: str  # of the image that the label was given for
    label: str


class Round(BaseModel):
    labels: list[Label]


class Prototype(BaseModel):
    """An image that LAMDA labelled with the model's own guess."""

    path: str
    label: str
    confidence: float


class Prototypes(BaseModel):
    prototypes: list[Prototype]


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

    def check_settings(self, settings: Settings) -> Manifest | None:
        """Refuses a folder that holds anything but a run with these settings. Returns that run's manifest."""
        if not is_run_folder(self.path):
            if self.path.is_file():
                raise InputError(f"{self.path} is a file; --out takes a folder")
            if self.path.exists() and (names := [entry.name for entry in visible(self.path)]):
                raise InputError(f"{self.path} is not a run folder, and holds {some(names, 3)}; choose another --out")
            return None
        if (found := self._read("run.json", Format).format) != FORMAT:
            raise InputError(f"{self.path} is a run folder of format {found}, and this version reads format {FORMAT}")
        manifest = self._read("run.json", Manifest)
        old, new = (given.model_dump(exclude=_FREE_SETTINGS) for given in (manifest.settings, settings))
        if changes := [f"{name} {old[name]}, not {new[name]}" for name in old if old[name] != new[name]]:
            raise InputError(
                f"{self.path} holds a run with other settings ({'; '.join(changes)}); choose another --out"
            )
        return manifest

    @contextmanager
    def claim(self, manifest: Manifest) -> Iterator[None]:
        """Starts the run that `manifest` describes, or takes it up again, and keeps other processes out."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"another command is running in {self.path}; wait for it, or choose another --out"
            ) from None
        with lock:
            stored = self.check_settings(manifest.settings) or manifest
            if stored.data_hash != manifest.data_hash:
                raise InputError(f"{self.path} holds a run on other images or labels; choose another --out")
            if stored.backbone_hash != manifest.backbone_hash:
                raise InputError(f"{self.path} holds a run whose backbone had other weights; choose another --out")
            if not is_run_folder(self.path) or manifest.settings.stages > stored.settings.stages:
                self._write("run.json", manifest)
            # A kill can leave a file half written, or a finished stage's last save.
            remove_partial_files(self.path)
            self._unfinished(len(self.results().stages) - 1).unlink(missing_ok=True)
            yield

    def results(self) -> Results:
        return self._read("results.json", Results) if (self.path / "results.json").exists() else Results()

    def finish_stage(self, weights: dict[str, Tensor], results: Results) -> None:
        """A stage counts as done once `results.json` lists it, so that file is written after the weights."""
        stage = len(results.stages) - 1
        _save(self._checkpoint(stage), weights)
        self._write("results.json", results)
        self._unfinished(stage).unlink(missing_ok=True)

    def weights(self, stage: int) -> dict[str, Tensor]:
        return _load(self._checkpoint(stage))

    def save_unfinished(self, stage: int, state: dict[str, Tensor]) -> None:
        _save(self._unfinished(stage), state)

    def unfinished(self, stage: int) -> dict[str, Tensor] | None:
        return _load(self._unfinished(stage)) if self._unfinished(stage).exists() else None

    def save_picks(self, number: int, picks: Sequence[Pick]) -> None:
        table = io.StringIO()
        csv.writer(table).writerows([[*Pick._fields, "label"], *([*map(_as_cell, pick), ""] for pick in picks)])
        write_atomically(self.path / f"round-{number}" / "picks.csv", table.getvalue().encode(errors="surrogateescape"))

    def save_labels(self, number: int, labels: list[Label]) -> None:
        self._write(f"round-{number}/labels.json", Round(labels=labels))

    def labels(self, number: int) -> list[Label] | None:
        name = f"round-{number}/labels.json"
        return self._read(name, Round).labels if (self.path / name).exists() else None

    def save_prototypes(self, number: int, prototypes: list[Prototype]) -> None:
        self._write(f"round-{number}/prototypes.json", Prototypes(prototypes=prototypes))

    def prototypes(self, number: int) -> list[Prototype]:
        name = f"round-{number}/prototypes.json"
        return self._read(name, Prototypes).prototypes if (self.path / name).exists() else []

    def _checkpoint(self, stage: int) -> Path:
        return self.path / "checkpoints" / f"stage-{stage}.safetensors"

    def _unfinished(self, stage: int) -> Path:
        return self.path / "checkpoints" / f"stage-{stage}-unfinished.safetensors"

    def _read(self, name: str, kind: type[Record]) -> Record:
        try:
            return kind.model_validate(json.loads(read_text(self.path / name)))
        except (json.JSONDecodeError, ValidationError) as error:
            raise InputError(f"{self.path / name} is damaged, or another program's; choose another --out") from error

    def _write(self, name: str, record: BaseModel) -> None:
        write_atomically(self.path / name, f"{json.dumps(record.model_dump(), indent=2)}\n".encode())


def _as_cell(value: object) -> object:
    """A spreadsheet would run a name that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r'")) else value


def _save(path: Path, tensors: dict[str, Tensor]) -> None:
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(copies))


def _load(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise InputError(f"the checkpoint {path} is missing or damaged; restore it, or choose another --out") from error
