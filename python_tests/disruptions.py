"""Commands that are killed, interrupted or run out of disk, and what must hold afterwards.

test_disruptions.py takes a few trials, and scripts/disrupt.py all. Each runs in a fork, so that torch loads only once.
"""

import errno
import importlib
import itertools
import json
import os
import re
import resource
import shlex
import shutil
import signal
import sys
import time
import traceback
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import yaml
from image_folders import QUICK, files_in, write_domains
from jobs import colour_of, read_csv, write_csv, write_labels
from typer.testing import CliRunner

from d3gu_ext.cli import main
from d3gu_ext.cli.app import app

RUN = "my run"
_EXPERIMENT = f"experiment 'my data' --config settings.yaml --out '{RUN}'"
_START = f"start 'my data' --config settings.yaml --labels known.csv --audit 2 --add-class typo --out '{RUN}'"
_CONTINUE = f"continue '{RUN}' --labels"
_JOB = [_START, f"{_CONTINUE} round-1.csv --add-class yellow", f"{_CONTINUE} round-2.csv --drop-class typo --budget 2"]
_COMPARE = f"compare 'my data' --config settings.yaml --samplers random,margin --sources studio --seeds 0 --out '{RUN}'"
_OUTPUTS = [f"predict '{RUN}' 'my data' --out new/classes.csv", f"report '{RUN}' --out new/page.html"]
_DIANA = {"sampler": "diana", "objective": "diana", "consistency_sets": "cc+uc+ui+ci", "optimiser": "adam"}

# The settings and the commands of each story.
STORIES = {
    "experiment": ({}, [_EXPERIMENT, *_OUTPUTS]),
    "experiment-finetune": ({"recipe": "finetune"}, [_EXPERIMENT]),
    "experiment-diana": (_DIANA, [_EXPERIMENT]),
    "job": ({}, _JOB),
    "job-finetune": ({"recipe": "finetune", "sampler": "lamda", "pseudo_prototypes": True}, _JOB),
    "job-finetune-diana": ({"recipe": "finetune"} | _DIANA, _JOB),
    "source-free": ({"stages": 1}, [_EXPERIMENT.replace(RUN, "model"), f"{_START} --from model"]),
    "compare": ({"stages": 1}, [_COMPARE]),
    "export": ({"stages": 0}, [_EXPERIMENT, f"export '{RUN}' --out new/model.onnx"]),
}


@dataclass(frozen=True)
class Ending:
    status: int  # negative after a signal that was not handled
    said: str


def in_a_fork(command, prepare=lambda: None, meanwhile=lambda pid: None):
    """Runs `d3gu-run` as a process of its own, which calls `prepare` first."""
    reader, writer = os.pipe()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # until the fork has shed this process's handler
    if not (pid := os.fork()):
        status = 99
        try:
            os.dup2(writer, 2)
            sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1)
            sys.argv = ["d3gu-run", *shlex.split(command)]
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            prepare()
            main()
        except SystemExit as end:
            status = end.code
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    os.close(writer)
    meanwhile(pid)
    with os.fdopen(reader) as output:
        said = output.read()
    return Ending(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), said)


def watch_changes(react):
    """Calls `react(kind, path)` before each change below the working folder, for the rest of this process's life."""
    here, fsync = os.getcwd(), os.fsync  # noqa: PTH109

    def notice(kind, path):
        if not isinstance(path, int) and f"{os.path.realpath(path)}/".startswith(f"{here}/"):
            react(kind, os.path.relpath(path))

    def audit(event, arguments):
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            notice("open", arguments[0])
        elif event == "os.rename":
            notice("rename", arguments[1])
        elif event in ("os.mkdir", "os.remove") and os.path.lexists(arguments[0]) == (event == "os.remove"):
            notice(event.removeprefix("os."), arguments[0])

    sys.addaudithook(audit)
    os.fsync = lambda file: notice("sync", Path(f"/proc/self/fd/{file}").readlink()) or fsync(file)


def signal_at(change, number=signal.SIGKILL):
    """Before that change. A kill before a file is synced also tears off its end, as one within the write does."""
    counter = itertools.count()

    def react(kind, path):
        if next(counter) == change:
            if number == signal.SIGKILL and kind == "sync" and Path(path).is_file():
                os.truncate(path, Path(path).stat().st_size - 3)
            signal.raise_signal(number)

    return {"prepare": lambda: watch_changes(react)}


def signal_after(seconds, number=signal.SIGKILL):
    return {"meanwhile": lambda pid: time.sleep(seconds) or os.kill(pid, number)}


def disk_full_at(change):
    counter = itertools.count()

    def react(kind, path):
        if next(counter) >= change and kind != "remove":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), None if kind == "sync" else path)

    return {"prepare": lambda: watch_changes(react)}


def files_limited_to(size):
    """The kernel then ends a write in its middle."""
    return {"prepare": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


@dataclass(frozen=True)
class Step:
    """A command, and what its folder holds before it and after an unbroken run of it."""

    folder: Path
    command: str
    before: dict[str, bytes]
    after: dict[str, bytes]
    changes: list[list[str]]  # the kind and the path of each
    seconds: float

    def trial(self, *faults):
        """Runs the command with each fault in turn, and then in peace. Returns how each fault ended it."""
        self.reset()
        with chdir(self.folder), mock.patch.dict(os.environ, D3GU_CACHE="cache"):
            endings = []
            for fault in faults:
                endings.append(in_a_fork(self.command, **fault))
                self.check_stopped(endings[-1])
            self.check_goes_on()
        return endings

    def reset(self):
        for entry in self.folder.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        for name, content in self.before.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content)

    def check_stopped(self, ending):
        files = files_in(self.folder)
        self._check_words(ending)
        assert ending.status == -signal.SIGKILL or not [name for name in files if name.endswith(".partial")]
        promised = [self.after] if "Answers:" in ending.said else [self.before, self.after]
        assert _labels(files) in map(_labels, promised)
        for name in files.keys() & self.after.keys():  # above all, no round is ever asked in another way
            if not name.startswith("cache/") and not name.endswith(("run.json", "results.json", f"{RUN}/labels.json")):
                assert files[name] in (self.before.get(name), self.after[name]), name
        self.check_readers()

    def check_goes_on(self):
        result = CliRunner().invoke(app, self.command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        files = files_in(self.folder)
        different = [name for name in files.keys() | self.after.keys() if files.get(name) != self.after.get(name)]
        assert not different, different

    def _check_words(self, ending):
        assert "Traceback" not in ending.said, ending.said
        if ending.status > 128:
            assert shlex.split(ending.said.splitlines()[-1]) == ["d3gu-run", *shlex.split(self.command)], ending.said
        elif ending.status > 0:
            [error] = [line for line in ending.said.splitlines() if line.startswith("Error: ")]
            assert ending.said.endswith(f"{error}\n") and re.match(r"Error: \S.*: |Error: the cache", error), (
                ending.said
            )

    def check_readers(self):
        """Each gives its result, or says that the command must be run again."""
        begun, trained = Path(RUN, "run.json").exists(), Path(RUN, "results.json").exists()
        comparing, scratch = self.command.startswith("compare"), self.folder.with_name("readers")
        works = {
            f"report '{RUN}' --out {scratch}/page.html": Path(RUN, "pretraining").is_dir() if comparing else begun,
            f"status '{RUN}'": begun,
            f"predict '{RUN}' 'my data/shop/red' --out {scratch}/classes.csv": trained,
        }
        for command, expected in works.items():
            result = CliRunner().invoke(app, command, catch_exceptions=False, env={"D3GU_CACHE": str(scratch)})
            assert result.exit_code == (0 if expected else 2), result.output
            assert expected or "again" in result.output, result.output


def _labels(files):
    return json.loads(files.get(f"{RUN}/labels.json", "{}")).get("labels", {})


def unbroken_steps(story, folder):
    """Tells a story in `folder`, as a person would who labels every round."""
    for module in ("runs.jobs", "runs.comparisons", "runs.prediction", "runs.gathering", "data.strong"):
        importlib.import_module(f"d3gu_ext.{module}")  # once, and not in every fork
    settings, commands = STORIES[story]
    data, log = write_domains(folder / "my data"), folder.with_name("changes.json")
    settings = QUICK | {"checkpoint_minutes": 0, "pretrain_steps": 4, "stage_steps": 3} | settings
    (folder / "settings.yaml").write_text(yaml.safe_dump(settings))
    write_labels(folder / "known.csv", {"shop/red/02.png": "red"})

    def record():
        watch_changes(lambda *change: _append(log, change))

    steps = []
    with chdir(folder), mock.patch.dict(os.environ, D3GU_CACHE="cache"):
        for command in commands:
            for picks in Path(RUN).glob("round-*/picks.csv"):
                rows = [row | {"label": colour_of(data / row["path"])} for row in read_csv(picks)]
                write_csv(Path(f"{picks.parent.name}.csv"), rows)
            before, start = files_in(folder), time.perf_counter()
            log.write_text("")
            ending = in_a_fork(command, record)
            assert ending.status == 0, ending.said
            changes = [*map(json.loads, log.read_text().splitlines())]
            steps.append(Step(folder, command, before, files_in(folder), changes, time.perf_counter() - start))
    return steps


def _append(log, change):
    with log.open("a") as file:
        print(json.dumps(change), file=file)
