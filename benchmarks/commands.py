"""The time and peak memory of every command, on images that it makes itself. docs/scale.md has the results."""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from PIL import Image


class Size(NamedTuple):
    images: int
    classes: int
    targets: int
    budget: int


SIZES = {"usual": Size(10_000, 100, 2, 30), "large": Size(100_000, 1_000, 20, 300)}
SOURCE_SHARE = 0.3
FROZEN = {"source": "source", "backbone": "small-cnn", "image_size": 16, "bottleneck": 64, "hidden": 128}
SHORT = FROZEN | {"pretrain_steps": 400, "stage_steps": 125, "stages": 1}  # the demo's steps, at both sizes
UNTRAINED = {"backbone_lr_scale": 1.0, "pretrain_lr": 0.02, "stage_lr": 0.02, "min_crop_area": 0.85, "flip": False}
CONFIGS = {"frozen": FROZEN, "short": SHORT, "finetune": SHORT | UNTRAINED | {"recipe": "finetune"}}


def write_images(root: Path, size: Size) -> None:
    """JPEGs of 32 x 32. A class is a pattern of 4 x 4 colours, to which each domain and each image add their own."""
    random = np.random.default_rng(0)
    patterns = random.normal(128, 40, (size.classes, 4, 4, 3))
    in_source = int(SOURCE_SHARE * size.images)
    targets = {f"target-{number:02}": (size.images - in_source) // size.targets for number in range(size.targets)}
    for domain, images in ({"source": in_source} | targets).items():
        shift = random.normal(0, 25, (4, 4, 3))
        for number in range(images):
            label = number % size.classes
            pixels = random.normal(patterns[label] + shift, 30).clip(0, 255).astype(np.uint8)
            path = root / domain / f"class-{label:04}" / f"{number:05}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).resize((32, 32), Image.Resampling.BILINEAR).save(path)


def commands(data: Path, size: Size) -> Iterator[tuple[str, str]]:
    """The name and arguments of each command in turn. Its result is checked when the next is asked for."""
    for name, settings in CONFIGS.items():
        Path(f"{name}.yaml").write_text(json.dumps(settings | {"budget": size.budget}))

    for recipe in ("frozen", "finetune"):
        experiment = f"experiment {data} --config {recipe}.yaml --out {recipe}"
        yield f"`experiment`, {recipe}", experiment
        yield "the same, finished", experiment
        rounds = len(read_stages(recipe))
        yield "the same, with one more stage", f"{experiment} --stages {rounds}"
        stages = read_stages(recipe)
        check(len({pick for stage in stages for pick in stage["picks"]}) == rounds * size.budget, "distinct picks")
        yield f"`predict`, {recipe}", f"predict {recipe} {data} --out {recipe}.csv"
        rows = (row for row in read_rows(f"{recipe}.csv") if row["path"].startswith("target"))
        accuracy = 100 * fmean(row["class"] == class_of(row) for row in rows)
        check(abs(accuracy - stages[-1]["accuracy"]) < 0.1 and accuracy > 10 * 100 / size.classes, "the run's accuracy")
    yield "`report`", "report frozen"
    yield "`export`", "export finetune --out model.onnx"
    grid = "--sources source --samplers random,gu-kmeans --seeds 0"
    yield "`compare`, two samplers", f"compare {data} --config short.yaml {grid} --out table"
    check({row["sampler"] for row in read_rows("table/table.csv")} == {"random", "gu-kmeans"}, "both samplers")

    yield "`start`", f"start {data} --config short.yaml --out job"
    answers = [f"{row['path']},{class_of(row)}\n" for row in read_rows("job/round-1/picks.csv")]
    Path("answers.csv").write_text("".join(["path,label\n", *answers]))
    yield "`continue`", "continue job --labels answers.csv"
    check(read_stages("job")[-1]["labels"] == size.budget, "all labels")
    yield "the same, with nothing new", "continue job"
    yield "`status`", "status job"

    np.save("features.npy", np.random.default_rng(0).standard_normal((size.images, 64), np.float32))
    heads = "--heads frozen/checkpoints/stage-0.safetensors --loss decomposed"
    yield "`select`", f"select features.npy {heads} --budget {size.budget} --out rows.npy"
    check(len(set(np.load("rows.npy"))) == size.budget, "distinct rows")


def measure(name: str, arguments: str) -> None:
    """Of a process of its own, start-up included. This one stays small, as a child's peak starts at its parent's."""
    start = time.perf_counter()
    with Path("log.txt").open("a") as log:
        process = subprocess.Popen([sys.executable, "-m", "d3gu_ext", *arguments.split()], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    check(status == 0, f"{arguments} to succeed, but it said: {Path('log.txt').read_text()[-1000:]}")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"| {name} | {wall:.1f} | {cpu:.1f} | {usage.ru_maxrss / 1024:,.0f} |", flush=True)


def check(holds: bool, expected: str) -> None:
    if not holds:
        raise SystemExit(f"expected {expected}")


def read_stages(run: str) -> list[dict[str, Any]]:
    return json.loads(Path(run, "results.json").read_text())["stages"]


def read_rows(path: str) -> Iterator[dict[str, str]]:
    with Path(path).open(newline="") as file:
        yield from csv.DictReader(file)


def class_of(row: dict[str, str]) -> str:
    return row["path"].split("/")[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="+", choices=["demo", *SIZES])
    parser.add_argument("--keep", type=Path, help="a folder for the runs, and for the images, which are then made once")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (arguments.keep or Path(scratch)).absolute()
        root.mkdir(parents=True, exist_ok=True)
        for name in arguments.sizes:
            print(f"\n| {name} | wall, s | CPU, s | peak, MiB |\n|---|---|---|---|", flush=True)
            os.chdir(tempfile.mkdtemp(prefix=f"{name}-runs-", dir=root))
            os.environ["D3GU_CACHE"] = str(Path("cache").absolute())
            if name in SIZES and not (root / name).exists():
                write_images(root / name, SIZES[name])
            for command in commands(Path("..", name), SIZES[name]) if name in SIZES else [("`demo`", "demo")]:
                measure(*command)
        os.chdir(root.parent)


if __name__ == "__main__":
    main()
