"""The whole loop on built-in images, in under a minute and with no download."""

import tempfile
from pathlib import Path

import yaml

from d3gu_ext.data.digits import SOURCE_DOMAIN, write_digits
from d3gu_ext.data.errors import InputError
from d3gu_ext.data.layout import visible
from d3gu_ext.report.results import Results
from d3gu_ext.runs.experiments import experiment
from d3gu_ext.runs.files import write_atomically
from d3gu_ext.training.backbones import SMALL_CNN

_HEADER = "# The settings of d3gu-run demo\n"
_SETTINGS = {
    "source": SOURCE_DOMAIN,
    "recipe": "finetune",
    "backbone": SMALL_CNN,
    "image_size": 16,
    "bottleneck": 64,
    "hidden": 64,
    "backbone_lr_scale": 1.0,  # it starts untrained
    "pretrain_steps": 300,
    "pretrain_lr": 0.01,
    "stage_steps": 150,
    "stage_lr": 0.01,
    "min_crop_area": 0.6,
    "flip": False,  # a mirrored digit is no digit
}


def demo(out: Path, **settings: object) -> Results:
    """Writes `data` and `settings.yaml` into `out`, unless they are there, and runs that experiment in `out/run`."""
    data, config = out / "data", out / "settings.yaml"
    if not (config.is_file() and config.read_bytes().startswith(_HEADER.encode())):
        if out.exists() and (out.is_file() or visible(out)):
            raise InputError(f"{out} exists and is not the demo's folder; choose another --out")
        write_atomically(config, (_HEADER + yaml.safe_dump(_SETTINGS, sort_keys=False)).encode())
    if not data.exists():
        with tempfile.TemporaryDirectory(prefix=".", dir=out) as scratch:  # so that `data` is whole or absent
            write_digits(Path(scratch, "data"))
            Path(scratch, "data").rename(data)
    return experiment(data, out=out / "run", config=config, quiet=False, **settings)
