"""Folders as releases left them. `python released.py VERSION`, under that version, writes the archive to unpack."""

import contextlib
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

from image_folders import QUICK, write_domains
from jobs import true_labels
from torch import nn

import d3gu_ext as d3
from d3gu_ext.runs.folder import RunFolder

STORED = Path(__file__).with_name("stored")

# The stages' length and rates are left to the recipe, which is what must not change under a stored run.
SETTINGS = {name: value for name, value in QUICK.items() if name not in ("stage_steps", "source")}
SETTINGS |= {"backbone": nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), "stages": 1, "quiet": True}


def experiment(root, out, data="data", **settings):
    return d3.experiment(root / data, out=root / out, source="studio", **SETTINGS | settings)


def start(root, out="job", recipe="finetune", **arguments):
    return d3.Run.start(root / "data", out=root / out, source="studio", recipe=recipe, **SETTINGS | arguments)


def compare(root):
    grid = {"sampler": ["random", "margin"]}
    return d3.compare(root / "data", out=root / "table", grid=grid, sources=["studio"], seeds=[0], **SETTINGS)


def set_data_folder(job, data):
    manifest = json.loads((job / "run.json").read_text())
    manifest["job"]["data"] = str(data)
    (job / "run.json").write_text(json.dumps(manifest, indent=2))


def without_bf16():
    """So that the stored weights do not depend on the processor."""
    return mock.patch("torch.cpu._is_avx512_bf16_supported", lambda: False)


def unpack(root, version="0.1.0"):
    with tarfile.open(STORED / f"released-{version}.tar.xz") as archive:
        archive.extractall(root, filter="data")
    for job in root.glob("*job"):
        set_data_folder(job, root / "data")
    return root


def write_archive(version, root):
    save = RunFolder.save_unfinished

    def stop_within_stage_1(folder, stage, state):
        if stage == 1 and state["step"] == 100:
            save(folder, stage, state)
            raise KeyboardInterrupt

    write_domains(root / "data", studio=9, shop=6, street=6)
    experiment(root, "finished")
    with mock.patch.object(RunFolder, "save_unfinished", stop_within_stage_1), contextlib.suppress(KeyboardInterrupt):
        experiment(root, "interrupted", checkpoint_minutes=0)
    set_data_folder(start(root).folder, "data")
    run = start(root, "answered job", "frozen", audit=2)
    run.add_labels(true_labels(root / "data", run.picks))
    run.advance()
    set_data_folder(run.folder, "data")
    compare(root)
    shutil.copytree(root / "data/studio", root / "nested data/studio")
    shutil.copytree(root / "data/shop", root / "nested data/shop/train/train")  # which 0.1.0 took for a class
    experiment(root, "nested", "nested data", stages=0)
    shutil.make_archive(str(STORED / f"released-{version}"), "xztar", root, owner="root", group="root")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, without_bf16():
        os.environ["D3GU_CACHE"] = f"{folder}/stored cache"
        write_archive(sys.argv[1], Path(folder))
