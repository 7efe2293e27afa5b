"""DiaNA's whole selection, with labelled source rows beside the pool, whose features serve as the backbone's."""

import torch
from measure import parse_arguments, print_header, print_row, timed
from torch import Tensor

import d3gu_ext as d3
from d3gu_ext.bench.pools import SHAPES, TimingPool, make_pool
from d3gu_ext.samplers import Labelled, Selection

SOURCE_ROWS = {"office31": 498, "officehome": 2_427, "domainnet-50k": 33_525, "domainnet": 33_525}
TOP_K = 32
CHECKED_ROWS = 500


def measure(name: str, device: str) -> None:
    pool = make_pool(SHAPES[name], device=device)
    with torch.device(device):
        source = Labelled(*pool.draw(torch.zeros(SOURCE_ROWS[name], dtype=torch.int64)))
    budget = pool.shape.budget

    def select(source: Labelled | None) -> Selection:
        given = {"classifier": pool.classifier, "source": source, "top_k": TOP_K, "set_size": 2 * budget}
        return d3.select(pool.features, budget, method="diana", **given)

    time, (selection,) = timed(lambda: select(source), device)
    source_free_time, _ = timed(lambda: select(None), device)
    if len(selection.indices.unique()) != budget:
        raise SystemExit("the picks are not distinct")
    same = (selection.division.similar[:CHECKED_ROWS] == similarity_labels(pool, source)).float().mean()
    print_row(name, f"{SOURCE_ROWS[name]:,}", f"{time:,.1f}", f"{source_free_time:,.1f}", f"{same:.1%}")


def similarity_labels(pool: TimingPool, source: Labelled) -> Tensor:
    """Of the first rows, by comparing every pair of indices."""
    rows = pool.features[:CHECKED_ROWS]
    centroids = torch.stack([source.features[source.labels == label].mean(0) for label in range(pool.shape.classes)])
    theirs = centroids.topk(TOP_K).indices
    overlap = torch.stack([torch.isin(theirs, own).sum(1) for own in rows.topk(TOP_K).indices])
    return (overlap + pool.classifier(rows).double().softmax(1) / 2).argmax(1)


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    print_header("pool", "labelled rows", "ms", "source-free, ms", "similarity labels that match a direct count")
    for name in arguments.pools:
        measure(name, arguments.device)
