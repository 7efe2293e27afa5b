"""Pools that are too large to copy. The limits are lowered, so that a small one streams in several blocks."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import d3gu_ext as d3
from d3gu_ext.ops import numerics, streaming


@pytest.fixture
def stream(monkeypatch):
    def start():
        monkeypatch.setattr(streaming, "_MOST_COPIED_ON_CPU", 1000)
        monkeypatch.setattr(streaming, "_room", lambda device: 0)
        for limit in ("_CPU_CHUNK", "_GPU_CHUNK"):
            monkeypatch.setattr(numerics, limit, 1100)

    return start


@pytest.mark.parametrize("stored", [torch.float32, torch.float16, torch.bfloat16, "by columns"])
def test_kmeans_is_the_same_streamed(form, stream, stored):
    x, weights = torch.randn(6, 8).repeat(70, 1) * 4 + torch.randn(420, 8), form(torch.rand(420))
    x = x.T.contiguous().T if stored == "by columns" else x.to(stored)
    whole = d3.kmeans(form(x), 9, weights=weights)
    stream()
    streamed = d3.kmeans(x, 9, weights=weights, device=form.device)
    assert torch.equal(streamed.labels, whole.labels)
    assert_close(streamed.centroids, whole.centroids)
    assert streamed.inertia == pytest.approx(whole.inertia)


@pytest.mark.parametrize(
    ("method", "options"),
    [("gu-kmeans", {}), ("clue", {"subsample": 200}), ("aada", {}), ("gu", {}), ("random", {}), ("coreset", {})],
)
def test_the_picks_are_the_same_streamed(form, stream, method, options):
    x = torch.randn(300, 8)
    heads = {"classifier": form(nn.Linear(8, 4)), "discriminator": form(d3.nn.Discriminator(8, 2, hidden=16))}
    whole = d3.select(form(x), 6, method=method, **heads, **options)
    stream()
    streamed = d3.select(x, 6, method=method, **heads, **options, device=form.device)
    assert torch.equal(streamed.indices, whole.indices)
    assert_close(streamed.scores, whole.scores, rtol=0, atol=3e-3)


def test_repeated_rows_still_give_different_picks(form, stream):
    stream()
    x = torch.randn(2, 8).repeat(150, 1)
    assert len(d3.select(x, 6, method="kmeans", device=form.device).indices.unique()) == 6


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_a_mapped_file_is_clustered_in_less_memory_than_it_has(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "pool.npy", "w+", np.float32, (2**17, 512))
    x[:, 0] = np.arange(len(x)) % 3
    program = f"""
import re, resource, numpy, torch
from d3gu_ext import select
from d3gu_ext.ops import streaming
streaming._MOST_COPIED_ON_CPU = 2**20
torch.set_num_threads(1)
x = torch.from_numpy(numpy.load({x.filename.as_posix()!r}, mmap_mode="r"))
used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + x.nbytes * 3 // 4,) * 2)
print(sorted((select(x, 3, method="kmeans").indices % 3).tolist()))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[0, 1, 2]\n"
