"""Times label propagation on a timing pool, and checks its neighbours against an exhaustive search."""

import time

import torch
import torch.nn.functional as F
from measure import parse_arguments, print_header, print_row

from d3gu_ext.bench.pools import SHAPES, TimingPool, make_pool
from d3gu_ext.data.dataset import UNKNOWN
from d3gu_ext.training.graph import link_rows
from d3gu_ext.training.objectives.propagation import NEIGHBOURS, propagate

CHECKED_ROWS = 1000


@torch.no_grad()
def measure(name: str, pool: TimingPool) -> None:
    features = pool.features
    labels = torch.cat([pool.classifier(rows).argmax(1) for rows in features.split(4096)])
    labels[pool.shape.budget :] = UNKNOWN

    start = time.perf_counter()
    graph = link_rows(features.clone(), NEIGHBOURS)
    found = graph.nearest[:CHECKED_ROWS].cpu()  # which also waits for a GPU
    searched = time.perf_counter()
    propagate(graph, pool.classifier, features, labels)[1].cpu()
    spread = time.perf_counter()

    unit = F.normalize(features - features.mean(0))
    true = torch.cat([(rows @ unit.T).topk(1 + NEIGHBOURS).indices[:, 1:] for rows in unit[:CHECKED_ROWS].split(100)])
    recall = (found[:, :, None] == true.cpu()[:, None]).any(2).float().mean()
    print_row(name, f"{searched - start:.2f}", f"{recall:.0%}", f"{spread - searched:.2f}")


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    print_header("pool", "graph, s", "true neighbours found", "spreading, s")
    for name in arguments.pools:
        measure(name, make_pool(SHAPES[name], device=arguments.device))
