"""`d3gu-run bench`, and the measures behind it."""

import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from d3gu_ext.bench import measures
from d3gu_ext.cli.app import app


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.setattr(measures, "_ENOUGH_SECONDS", 1e-9)
    return lambda *arguments: CliRunner().invoke(app, ["bench", *map(str, arguments), "--device", "cpu"])


def test_a_named_pool_of_another_size_as_json(bench):
    result = json.loads(bench("Office31", "--rows", 300, "--features", 8, "--budget", 5, "--json").stdout)
    assert [result[key] for key in ("rows", "features", "budget", "method", "form")] == [
        300,
        8,
        5,
        "gu-kmeans",
        "torch",
    ]
    assert list(result["phases"]) == ["scores", "packing", "seeding", "lloyd", "picks", "other"]
    assert result["rows_per_second"] == pytest.approx(300 / result["seconds"])
    assert result["peak_bytes"] > 300 * 8 * 4 and result["inertia"] > 0


def test_a_file_as_a_table(bench, tmp_path):
    np.save(tmp_path / "[pool].npy", np.array([[0.0], [2], [10], [14]]))
    table = bench(tmp_path / "[pool].npy", "--budget", 2).stdout
    assert "kmeans picks 2 of 4 × 1" in table
    assert next(line for line in table.splitlines() if "inertia" in line).split("│")[2].strip() == "10"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["imagenet"], "must be one of office31"),
        (["office31", "--rows", 10], "budget of 30 is above the pool of 10 rows"),
        (["office31", "--rows", 10**9], "at most 2^32 numbers"),
        (["--method", "best"], "--method must be one of"),
        ([__file__], "needs --budget"),
    ],
)
def test_unusable_input_gets_one_message(bench, arguments, message):
    result = bench(*arguments)
    assert result.exit_code == 2 and message in result.stderr


def test_peak_memory_counts_what_is_held_at_once():
    def work():
        held = torch.empty(1000, dtype=torch.uint8)
        for _ in range(3):
            torch.empty(500, dtype=torch.uint8)
        return held

    assert measures.peak_bytes(work, torch.device("cpu")) == 1500
