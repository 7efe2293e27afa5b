"""What a run measures for its report, against scikit-learn and SciPy in float64."""

import csv
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from image_folders import QUICK, write_domains
from scipy.spatial.distance import cdist, pdist
from scipy.stats import entropy
from sklearn.decomposition import PCA
from sklearn.metrics import confusion_matrix

import d3gu_ext as d3
from d3gu_ext.data.dataset import Dataset, Sample
from d3gu_ext.report.analyses import most_confused
from d3gu_ext.runs.analysis import domain_distances, overview
from d3gu_ext.runs.stored_comparison import read_comparison

SETTINGS = {name: value for name, value in QUICK.items() if name not in ("source", "budget", "stages")}


def pool_of(*sizes, width=6, offset=0.0):
    """A data set with no files, and its features. Each domain lies a little apart from the one before."""
    domains = np.repeat(range(len(sizes)), sizes)
    samples = [Sample(f"{row}.png", domain, 0, True, domain > 0) for row, domain in enumerate(domains.tolist())]
    dataset = Dataset(Path("nowhere"), [f"d{domain}" for domain in range(len(sizes))], ["a", "b", "c"], samples, [])
    features = np.random.default_rng(1).normal(size=(len(domains), width)) * np.arange(1, width + 1)
    return dataset, domains, torch.from_numpy(features + 3 * domains[:, None] + offset).float()


def direct_distances(domains, features):
    parts = [features[domains == domain].double().numpy() for domain in range(domains.max() + 1)]
    pairs = combinations(range(len(parts)), 2)
    return {(a, b): cdist(parts[a], parts[b]).mean() / pdist(parts[0]).mean() for a, b in pairs}


@pytest.mark.parametrize("offset", [0, 10_000])
@pytest.mark.parametrize("sizes", [(2, 1), (300, 40, 500, 7)])
def test_domain_distances_follow_their_definition(sizes, offset):
    dataset, domains, features = pool_of(*sizes, offset=offset)
    found = domain_distances(dataset, features.__getitem__, features.__getitem__)
    expected = direct_distances(domains, features)
    assert {(a, b): found.pairs[f"d{b}"][f"d{a}"] for a, b in expected} == pytest.approx(expected, rel=1e-4)
    assert found.mean == pytest.approx(np.mean([*expected.values()]), rel=1e-4)


def test_large_domains_are_sampled():
    dataset, domains, features = pool_of(*[1_000] * 12)
    asked = []

    def features_of(rows):
        asked.extend(rows)
        return features[rows]

    found = domain_distances(dataset, features_of, features_of)
    assert len(asked) == len(set(asked)) == 9_000
    assert found.mean == pytest.approx(np.mean([*direct_distances(domains, features).values()]), rel=0.02)


@pytest.mark.parametrize("source", [1, 5])
def test_a_source_without_extent_gives_no_distances(source):
    dataset, _, features = pool_of(source, 4)
    features[:source] = 1
    assert domain_distances(dataset, features.__getitem__, features.__getitem__) is None


def test_the_map_is_the_pools_pca():
    dataset, domains, features = pool_of(5, 200, 100, offset=50)
    pool, picks, logits = np.arange(5, 305), [250, 7, 100], torch.randn(305, 3)
    found = overview(dataset, pool, picks, features.__getitem__, logits.__getitem__).map
    pca = PCA(2).fit(features[pool].double())
    signs = np.sign((pca.transform(features[pool]).T * [found.sample.x, found.sample.y]).sum(axis=1))
    for spots, rows in (found.sample, pool), (found.picks, picks):
        np.testing.assert_allclose(np.transpose([spots.x, spots.y]), signs * pca.transform(features[rows]), atol=0.01)
        np.testing.assert_allclose(spots.entropy, entropy(logits[rows].softmax(1), base=3, axis=1), atol=1e-4)
        assert [found.domains[domain] for domain in spots.domain] == [f"d{domain}" for domain in domains[rows]]
    assert found.explained == pytest.approx(100 * pca.explained_variance_ratio_.sum())


@pytest.mark.parametrize("images, width, sampled", [(1, 6, 1), (9, 1, 9), (5_000, 6, 2_000)])
def test_the_map_takes_any_pool(images, width, sampled):
    dataset, _, features = pool_of(1, images, width=width)
    found = overview(dataset, np.arange(images) + 1, [1], features.__getitem__, lambda rows: torch.ones(len(rows), 3))
    assert (found.map.images, len(found.map.sample.y)) == (images, sampled)
    assert np.isfinite([*found.map.sample.x, *found.map.sample.y, found.map.explained]).all()


def test_the_most_confused_classes_are_the_confusion_matrixs_largest_entries():
    truth, predictions = np.random.default_rng(0).integers(0, 12, (2, 3_000))
    matrix = confusion_matrix(truth, predictions)
    found = most_confused(truth, predictions, [*map(str, range(12))])
    assert [each.images for each in found] == sorted(matrix[~np.eye(12, dtype=bool)], reverse=True)[:10]
    for each in found:
        assert (each.images, each.of) == (matrix[int(each.label), int(each.predicted)], matrix[int(each.label)].sum())
    assert most_confused(truth, truth, [*map(str, range(12))]) == []


def test_a_comparison_of_losses_gives_each_ones_distance_before_any_label(tmp_path, out):
    data, grid = write_domains(tmp_path / "data"), {"loss": ["none", "binary"]}
    comparison = d3.compare(data, out=out, grid=grid, sources=["studio"], seeds=[0, 1], budget=3, stages=1, **SETTINGS)
    title, (header, *rows) = next(comparison.tables())
    lines = [line for line in csv.DictReader(comparison.as_csv().splitlines()) if line["task"] == "mean"]
    assert title.endswith("with 0 labels")
    for variant, row, line in zip(comparison.variants, rows, lines[::2], strict=True):
        seeds = [run.stages[0].domain_distances.mean for runs in variant.runs.values() for run in runs]
        assert row[header.index("domain distance")] == f"{np.mean(seeds):.3f} ± {np.std(seeds, ddof=1):.3f}"
        assert float(line["domain_distance"]) == pytest.approx(np.mean(seeds), abs=1e-4)


@pytest.mark.parametrize(
    "arguments",
    [
        {"grid": {"budget": [2, 9]}, "stages": 2, "pairs": True},  # 9 empties the shop's pool
        {"grid": {"pretrain_steps": [2, 10]}, "stages": 0},
    ],
    ids=["pairs", "schedules"],
)
def test_a_comparisons_folder_gives_back_its_grid(tmp_path, out, arguments):
    settings = {name: value for name, value in SETTINGS.items() if name not in arguments["grid"]}
    made = d3.compare(write_domains(tmp_path / "data"), out=out, sources=["studio"], seeds=[0], **settings | arguments)
    stored = read_comparison(out)
    assert (stored.comparison.as_csv(), stored.unfinished) == (made.as_csv(), 0)
    assert f"Sweep of {next(iter(arguments['grid']))}" in (out / "report.html").read_text("utf-8")
