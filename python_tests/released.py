"""Folders as version 0.1.0 left them. Run under that version, this file writes the archive that the tests unpack."""

import contextlib
import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

from image_folders import QUICK, write_domains
from torch import nn

import d3gu_ext as d3
from d3gu_ext.runs.folder import RunFolder

ARCHIVE = Path(__file__).with_name("stored") / "released-0.1.0.tar.xz"

# The stages' length and rates are left to the recipe, which is what must not change under a stored run.
SETTINGS = {name: value for name, value in QUICK.items() if name not in ("stage_steps", "source")}
SETTINGS |= {"backbone": nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), "stages": 1, "quiet": True}


def experiment(root, out, **settings):
    return d3.experiment(root / "data", out=root / out, source="studio", **SETTINGS | settings)


def start(root):
    return d3.Run.start(root / "data", out=root / "job", source="studio", recipe="finetune", **SETTINGS)


def compare(root):
    grid = {"sampler": ["random", "margin"]}
    return d3.compare(root / "data", out=root / "table", grid=grid, sources=["studio"], seeds=[0], **SETTINGS)


def set_data_folder(job, data):
    manifest = json.loads((job / "run.json").read_text())
    manifest["job"]["data"] = str(data)
    (job / "run.json").write_text(json.dumps(manifest, indent=2))


def unpack(root):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(root, filter="data")
    set_data_folder(root / "job", root / "data")
    return root


def write_archive(root):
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
    compare(root)
    shutil.make_archive(str(ARCHIVE).removesuffix(".tar.xz"), "xztar", root, owner="root", group="root")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as os.environ["D3GU_CACHE"]:
        write_archive(Path(folder))
