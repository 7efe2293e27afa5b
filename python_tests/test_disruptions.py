"""Kills, signals, full disks, power cuts and rival commands. scripts/disrupt.py takes many more of these trials."""

import errno
import os
import random
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from disruptions import RUN, disk_full_at, files_limited_to, in_a_fork, signal_at, unbroken_steps
from image_folders import QUICK, files_in, write_domains
from jobs import start, write_job_data
from typer.testing import CliRunner

import d3gu_ext as d3
from d3gu_ext.cli.app import app
from d3gu_ext.data.errors import InputError
from d3gu_ext.data.progress import Progress
from d3gu_ext.data.views import Views
from d3gu_ext.runs import files, jobs
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.training.caches import pixel_cache

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(), reason="forks a process that has trained, and reads /proc"
)


@pytest.fixture
def steps_of(tmp_path):
    return lambda story: unbroken_steps(story, tmp_path / "work")


@pytest.mark.parametrize("story", ["experiment", "job-finetune-diana", "compare"])
def test_a_command_that_is_stopped_again_and_again_ends_as_an_unbroken_one(steps_of, story):
    draw = random.Random(story).randrange
    for step in steps_of(story):
        third = max(1, len(step.changes) // 3)
        first, second, last = (draw(third) for _ in range(3))
        endings = step.trial(signal_at(first), disk_full_at(second), signal_at(last, signal.SIGTERM))
        assert [ending.status for ending in endings] == [-signal.SIGKILL, 1, 143]
        assert step.trial(signal_at(len(step.changes) - 1 - last))[0].status == -signal.SIGKILL


def test_no_label_is_lost_at_any_moment_of_storing_it_or_to_a_power_cut(steps_of):
    steps = steps_of("job")
    for step in steps:
        changes = [change for change in step.changes if not change[1].startswith("cache")]
        for before, (kind, path), after in zip([None, *changes], changes, changes[1:], strict=False):
            if kind == "rename":
                assert before[0] == "sync" and Path(before[1]).name.startswith(f".{Path(path).name}.")
            if kind in ("rename", "mkdir"):
                assert after == ["sync", str(Path(path).parent)]
    stored = steps[1].changes.index(["rename", f"{RUN}/labels.json"])
    for change in range(stored - 2, stored + 3):
        steps[1].trial(signal_at(change))
    assert (
        steps[1]
        .trial(files_limited_to(2000))[0]
        .said.endswith(f"{RUN}/labels.json: File too large. Put that right, and run the same command again.\n")
    )


def holding(step, change, meanwhile):
    """Pauses the command before that change, calls `meanwhile` with its process id, and kills it."""

    def visit(pid):
        os.waitpid(pid, os.WUNTRACED)
        try:
            meanwhile(pid)
        finally:
            os.kill(pid, signal.SIGKILL)

    return signal_at(step.changes.index(change), signal.SIGSTOP) | {"meanwhile": visit}


@pytest.mark.parametrize(
    ("story", "number", "file"),
    [("experiment-diana", 0, "round-1/picks.csv"), ("job", 1, "round-2/picks.csv"), ("compare", 0, "table.csv")],
)
def test_a_second_command_is_refused_while_readers_work_and_a_kill_leaves_no_lock(steps_of, story, number, file):
    step = steps_of(story)[number]

    def rival(pid):
        before, result = files_in(step.folder), CliRunner().invoke(app, step.command)
        assert (result.exit_code, result.output.count("\n")) == (2, 1) and "another command is running" in result.output
        step.check_readers()
        assert files_in(step.folder) == before

    step.trial(holding(step, ["rename", f"{RUN}/{file}"], rival))


def test_a_run_waits_for_another_that_fills_the_cache_and_takes_over_when_it_is_killed(steps_of):
    [step] = steps_of("experiment-finetune")

    def rival(pid):
        def kill_when_waiting():
            say = Progress.say
            Progress.say = lambda self, text: os.kill(pid, signal.SIGKILL) if "Waiting" in text else say(self, text)

        assert in_a_fork(step.command.replace(RUN, "../rival"), kill_when_waiting).status == 0
        assert files_in(Path("../rival")).items() <= {
            (name.removeprefix(f"{RUN}/"), each) for name, each in step.after.items()
        }

    step.trial(
        holding(step, next(change for change in step.changes if change[0] == "sync" and "rows" in change[1]), rival)
    )


def test_start_leaves_a_job_alone_that_began_while_it_was_reading_the_images(tmp_path, out, monkeypatch):
    data, prepare = write_job_data(tmp_path / "data"), jobs.prepare

    def overtaken(*arguments):
        monkeypatch.setattr(jobs, "prepare", prepare)
        start(data, out, labels={"street/0.jpg": "yellow"}, add_classes=["yellow"])
        return prepare(*arguments)

    monkeypatch.setattr(jobs, "prepare", overtaken)
    with pytest.raises(InputError, match="another command has written"):
        start(data, out)
    assert "yellow" in d3.Run.open(out).classes


def test_two_writers_of_one_file_never_publish_each_others_half(tmp_path, monkeypatch):
    def overtake(descriptor):
        monkeypatch.undo()
        assert in_a_fork("", lambda: _die_while_writing(tmp_path / "page.html")).status == -signal.SIGKILL

    monkeypatch.setattr(os, "fsync", overtake)
    with pytest.raises(OSError, match=r"page\.html"):
        files.write_atomically(tmp_path / "page.html", b"whole")
    assert not (tmp_path / "page.html").exists()


def _die_while_writing(path):
    os.fsync = lambda descriptor: signal.raise_signal(signal.SIGKILL)
    files.write_atomically(path, b"half")


def test_a_drive_that_cannot_sync_a_folder_is_written_to(tmp_path, monkeypatch):
    def only_files(descriptor):
        if Path(f"/proc/self/fd/{descriptor}").is_dir():
            raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "fsync", only_files)
    files.write_atomically(tmp_path / "new/labels.json", b"whole")
    assert files_in(tmp_path) == {"new/labels.json": b"whole"}


def test_a_drive_without_locks_is_named(tmp_path, out):
    no_locks = mock.patch("fcntl.flock", side_effect=OSError(errno.ENOLCK, "No locks available"))
    with no_locks, pytest.raises(OSError, match=r"No locks available: .*\.lock"), RunFolder(out).lock():
        pass
    with no_locks, pytest.raises(OSError, match=r"No locks available: .*cache/pixels/\d+/lock"):
        pixel_cache(Views(14, (0, 0, 0), (1, 1, 1))).fill([tmp_path / "a.png"], [bytes(32)], Progress(quiet=True), "")


def test_a_run_in_the_data_folder_that_was_killed_while_empty_is_no_domain(tmp_path):
    data = write_domains(tmp_path / "data")
    (data / "runs").mkdir()
    assert list(d3.experiment(data, out=data / "runs/first", **QUICK | {"stages": 0}).stages[0].domains) == [
        "shop",
        "street",
    ]


def test_a_folder_that_is_read_only_is_named_before_any_image_is_read(steps_of, monkeypatch):
    experiment, predict, _ = steps_of("experiment")
    monkeypatch.chdir(predict.folder)
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # a folder's mode would not bind root
    monkeypatch.delattr("d3gu_ext.data.inspection.content_hash")
    for command in (experiment.command, predict.command, f"export '{RUN}' --out new/model.onnx"):
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 1 and "Not a folder that you can write to" in result.output


@pytest.mark.parametrize(("module", "number"), [("typer", signal.SIGINT), ("torch._C", signal.SIGTERM)])
def test_a_signal_during_an_import_gives_the_command_for_a_shell(module, number):
    program = (
        "import sys; from signal import SIG_DFL, SIGINT, raise_signal as stop, signal; from d3gu_ext.cli import main\n"
        "signal(SIGINT, SIG_DFL)\n"
        f"sys.addaudithook(lambda event, of: event == 'import' and of[0] == {module!r} and stop({number})); main()"
    )
    arguments = ["experiment", "Zoë's $data", "--out", "my run"]
    root = Path(d3.__file__).parents[1]
    ended = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, cwd=root)
    first, command = ended.stderr.splitlines()
    assert ended.returncode == 128 + number and first.startswith("Interrupted.")
    words = subprocess.check_output(f"printf '%s\\n' {command}", shell=True, text=True).splitlines()
    assert words == ["d3gu-run", *arguments]
