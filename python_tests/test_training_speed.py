"""What keeps a GPU fed, as far as a CPU can show it."""

import itertools
import threading
import time
from contextlib import nullcontext

import numpy as np
import pytest
import released
import torch
from image_folders import QUICK, write_domains
from torch.utils._python_dispatch import TorchDispatchMode

import d3gu_ext as d3
from d3gu_ext.data.cache import RowCache
from d3gu_ext.data.decode import in_batches
from d3gu_ext.data.transfer import read_ahead
from d3gu_ext.training.trainer import Trainer


@pytest.fixture
def data(tmp_path):
    return write_domains(tmp_path / "data")


class ValueReads(TorchDispatchMode):
    """The operations whose result the host must see, and for which it would wait on a GPU."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        masks = operation is torch.ops.aten.index.Tensor and any(
            index is not None and index.dtype == torch.bool for index in arguments[1]
        )
        if masks or any(name in str(operation) for name in ("local_scalar", "nonzero", "masked_select", "unique")):
            self.seen.append(operation)
        return operation(*arguments, **keywords or {})


@pytest.mark.parametrize(
    "settings",
    [{"recipe": "finetune", "propagation": True}, *({"objective": name} for name in ("diana", "mme", "shot"))],
    ids=str,
)
def test_a_step_never_waits_for_a_value(data, out, monkeypatch, settings):
    reads, take_step, watched = ValueReads(), Trainer.take_step, []

    def take_watched_step(trainer):
        if trainer.step != trainer.steps - 2:  # neither a refresh nor a look at the loss falls on it
            return take_step(trainer)
        with reads:
            return watched.append(take_step(trainer))

    monkeypatch.setattr(Trainer, "take_step", take_watched_step)
    d3.experiment(data, out=out, **QUICK | {"stages": 1, "pretrain_steps": 12} | settings)
    assert len(watched) == 2 and not reads.seen


def test_pixels_come_in_order_and_only_a_few_batches_ahead():
    cache = RowCache("numbers", 2, (2, 2, 3), np.uint8, lambda pixels: pixels)
    cache.folder.mkdir(parents=True)
    np.arange(200, dtype=np.uint8).repeat(12).tofile(cache.folder / "rows.bin")
    numbers = itertools.count()
    batches = read_ahead(cache, (np.array([199 - number, number]) for number in numbers), torch.device("cpu"))
    assert [next(batches)[:, 1, 1, 2].tolist() for _ in range(3)] == [[199, 0], [198, 1], [197, 2]]
    assert 3 < next(numbers) < 10


@pytest.mark.parametrize("works", [True, False])
def test_compiling_changes_no_result_and_may_fail(data, tmp_path, monkeypatch, capsys, works):
    graphs, compile = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward if works else 1 / 0

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda module: compile(module, backend=backend))
    eager, compiled = (
        d3.experiment(data, out=tmp_path / str(flag), **QUICK, recipe="finetune", compile=flag) for flag in (None, True)
    )
    assert compiled == eager
    assert len(graphs) == 1  # though the batches vary in size
    assert ("torch.compile failed" in capsys.readouterr().err) != works


def test_a_cpu_with_bf16_encodes_in_it_but_not_for_a_run_begun_in_fp32(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    released.unpack(tmp_path)
    released.experiment(tmp_path, "finished", stages=2)
    assert [folder.name[-4:] for folder in (cache / "features").iterdir()] == ["fp32"]
    released.experiment(tmp_path, "new", stages=0)
    assert sorted(folder.name[-4:] for folder in (cache / "features").iterdir()) == ["bf16", "fp32"]


@pytest.mark.parametrize("files", [0, 1, 4, 23])
@pytest.mark.parametrize("slow", [False, True])
def test_files_come_in_order_and_from_threads_only_if_they_are_slow(monkeypatch, files, slow):
    monkeypatch.setattr("d3gu_ext.data.decode._QUICK", -1 if slow else 60)
    read = list(in_batches(lambda number: (number, threading.get_ident()), range(files), size=4))
    assert [[number for number, _ in batch] for batch in read] == [
        [*range(files)[at : at + 4]] for at in range(0, files, 4)
    ]
    assert any(thread != threading.get_ident() for batch in read for _, thread in batch) == (slow and files > 1)


@pytest.mark.parametrize("fails", [False, True])
def test_an_error_or_an_early_stop_leaves_the_queued_files_unread(monkeypatch, fails):
    monkeypatch.setattr("d3gu_ext.data.decode._SLACK", 0)
    begun, threads = [], threading.active_count()

    def read(number):
        begun.append(number)
        if number >= 500 - fails:
            time.sleep(0.1)
        if fails and number == 499:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) if fails else nullcontext():
        next(in_batches(read, range(2000), size=500))
    assert len(begun) < 900 and threading.active_count() <= threads
