"""Runs shared by two and three gloo processes on loopback."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest
import safetensors.torch
import torch
import yaml
from image_folders import QUICK, write_domains
from jobs import true_labels
from torch import nn

import d3gu_ext as d3
from d3gu_ext.data.errors import InputError
from d3gu_ext.runs import experiments, jobs
from d3gu_ext.training.trainer import Trainer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named as on Linux")

# With no BatchNorm in the backbone, no dropout and whole-image crops, the ranks must compute what one process does.
EXACT = QUICK | {"recipe": "finetune", "loss": "none", "min_crop_area": 1, "flip": False, "propagation": True}
EXACT |= {"source_batch": 7, "cosine_head": True, "checkpoint_minutes": 0, "quiet": True}


@pytest.fixture
def data(tmp_path):
    return write_domains(tmp_path / "data", studio=18, shop=11, street=12)  # 41, which neither 2 nor 3 divides


def as_rank(rank, count, store, work, arguments):
    torch.set_num_threads(1)
    os.environ.update(TORCHELASTIC_RUN_ID="test", RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count))
    os.environ.update(GLOO_SOCKET_IFNAME="lo", D3GU_CACHE=str(store.with_name("cache")))
    torch.distributed.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=count)
    with mock.patch.object(experiments, "leave_report"), mock.patch.object(jobs, "leave_report"):
        work(rank, *arguments)
    torch.distributed.destroy_process_group()


@pytest.fixture
def on_ranks(tmp_path):
    """Returns each rank's exit status. They are forked from one process, as importing torch takes seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "torchvision", "d3gu_ext.runs.jobs"])

    def launch(count, work, *arguments):
        store = tmp_path / f"store-{work.__name__}-{count}"
        ranks = [context.Process(target=as_rank, args=(rank, count, store, work, arguments)) for rank in range(count)]
        for process in ranks:
            process.start()
        try:
            for process in ranks:
                process.join(120)
            return [process.exitcode for process in ranks]
        finally:
            for process in ranks:
                process.kill()

    return launch


def train(rank, data, out, fatal_step=None):
    def take_step(trainer, take=Trainer.take_step):
        steps.append(take(trainer))
        if (rank, len(steps)) == (1, fatal_step):
            os.kill(os.getpid(), signal.SIGKILL)

    steps = []
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten())
    with mock.patch.object(Trainer, "take_step", take_step):
        results = d3.experiment(data, out=out, **EXACT | {"backbone": backbone})
    Path(f"{out}-{rank}.json").write_text(json.dumps([len(steps), [stage.picks for stage in results.stages]]))


def test_a_killed_rank_fails_all_and_fewer_ranks_finish_the_run_as_one_process_would(on_ranks, data, out, tmp_path):
    assert on_ranks(3, train, data, out, 6 + 3) == [1, -signal.SIGKILL, 1]
    assert on_ranks(2, train, data, out) == [0, 0]
    train(0, data, tmp_path / "one")
    (steps, picks), second, (_, expected) = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("run-0", "run-1", "one-0")
    )
    assert [steps, picks] == second and picks == expected
    assert steps in (2 + 5, 3 + 5)  # the first rank may not have ended the fatal step
    ours, theirs = (
        safetensors.torch.load_file(run / "checkpoints/stage-2.safetensors") for run in (out, tmp_path / "one")
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


class Witness(nn.Module):
    """Notes a fingerprint of each image that it encodes."""

    seen = []  # noqa: RUF012

    def forward(self, images):
        Witness.seen += images[images[:, 0, 0, 0] != 0].sum(dim=(1, 2, 3)).tolist()  # the trial image starts with zero
        return images.mean(dim=(2, 3))


def label_a_round(rank, data, out):
    settings = QUICK | {"backbone": Witness(), "sampler": "diana", "objective": "diana", "quiet": True}
    run = d3.Run.start(data, out=out, **settings)
    Path(f"{out}-{rank}.json").write_text(json.dumps(Witness.seen))
    run.add_labels(true_labels(data, run.picks))
    run.advance()
    assert [stage.labels for stage in run.results.stages] == [0, 3] and len(run.picks) == 3
    with pytest.raises(InputError, match="the same folder and settings"):
        d3.Run.start(data, out=f"{out}-of-{rank}", **settings)


def test_a_job_on_three_ranks_encodes_each_image_once(on_ranks, data, out, tmp_path):
    assert on_ranks(3, label_a_round, data, out) == [0, 0, 0]
    seen = [json.loads((tmp_path / f"run-{rank}.json").read_text()) for rank in range(3)]
    assert [len(images) for images in seen] == [14, 14, 13]
    assert set(Counter(image for images in seen for image in images).values()) == {1}


def test_the_command_under_torchrun_speaks_once(data, out, tmp_path):
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump(QUICK | {"recipe": "finetune", "pretrain_steps": 40}))
    launcher = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command = ["experiment", data, "--out", out, "--config", tmp_path / "settings.yaml"]
    done = subprocess.run(
        [sys.executable, *launcher.split(), "--local-addr", "127.0.0.1", "-m", "d3gu_ext", *command],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Results, picks and checkpoints") == done.stderr.count("Stage 2: 100.0%") == 1
    assert (out / "report.html").exists()
