"""100 GU-KMeans picks from 4 million x 512 rows in a mapped file (8 GB), with memory capped at 2 GiB. Linux only.

On a GPU the cap is on the card, and the same pool is then picked from again without it.
"""

import argparse
import re
import resource
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import rivals
import torch
from measure import print_header, print_row, timed

from d3gu_ext.bench.measures import hardware
from d3gu_ext.bench.pools import SHAPES, TimingPool, make_pool
from d3gu_ext.bench.throughput import selector
from d3gu_ext.data.arrays import map_array
from d3gu_ext.ops import streaming
from d3gu_ext.ops.phases import clock, timed_phases

CAP = 2**31


def mapped_pool(path: Path, rows: int) -> TimingPool:
    pool = make_pool(replace(SHAPES["officehome"], rows=1, dim=512))
    if not path.exists():
        file = np.lib.format.open_memmap(path, "w+", np.float32, (rows, 512))
        for block in np.array_split(file, max(1, rows // 10_000)):
            block[:] = pool.draw(torch.randint(1, pool.shape.targets + 1, (len(block),)))[0]
    return replace(pool, features=map_array(path, "features"))


def cap_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_per_process_memory_fraction(CAP / torch.cuda.mem_get_info()[1])
    else:  # beyond what the process holds already; a read-only map does not count
        held = 1024 * int(re.findall(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[0])
        resource.setrlimit(resource.RLIMIT_DATA, (held + CAP, resource.RLIM_INFINITY))


def pick(name: str, pool: TimingPool, device: torch.device) -> None:
    sent, convert = 0, streaming.as_supported

    def counted(block: torch.Tensor) -> torch.Tensor:  # every block that is fetched passes through here
        nonlocal sent
        sent += block.nbytes
        return convert(block)

    with timed_phases(device) as phases, mock.patch.object(streaming, "as_supported", counted):
        start, selection = clock(device), selector(pool)(device=device)
        seconds = clock(device) - start
    weights = rivals.utility_weights(selection.scores).cpu()
    inertia = rivals.exact_inertia(pool.features, weights, selection.centroids.cpu())
    by_phase = ", ".join(f"{phase} {time:,.1f}" for phase, time in phases.items())
    link = f"{sent / pool.features.nbytes:.0f} at {sent / seconds / 1e9:.1f} GB/s"
    print_row(name, f"{len(selection.indices.unique())}", f"{seconds:,.1f}", by_phase, link, f"{inertia:.6g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a .npy file, which is written if it does not exist")
    parser.add_argument("--rows", type=int, default=4_000_000)
    arguments = parser.parse_args()
    device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    print(hardware(device), end="\n\n")
    pool = mapped_pool(arguments.file, arguments.rows)
    for head in (pool.classifier, pool.discriminator):
        head.to(device)
    if device.type == "cuda":
        block = torch.empty(2**28, dtype=torch.uint8, pin_memory=True)
        print(f"The host link carries {block.nbytes / timed(block.cuda, 'cuda')[0] / 1e6:.1f} GB/s.\n")
    print_header("memory", "distinct picks", "seconds", "by phase", "passes' worth streamed", "inertia")
    cap_memory(device)
    pick("2 GiB", pool, device)
    if device.type == "cuda":
        torch.cuda.set_per_process_memory_fraction(1.0)
        pick("all", pool, device)
