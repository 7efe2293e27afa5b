"""The whole loop on built-in images, with no download."""

from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from d3gu_ext.data import ranks
from d3gu_ext.data.digits import SOURCE_DOMAIN, write_digits
from d3gu_ext.data.errors import InputError
from d3gu_ext.data.tree import visible
from d3gu_ext.report.results import Results
from d3gu_ext.runs.experiments import experiment
from d3gu_ext.runs.files import write_atomically
from d3gu_ext.training.backbones import SMALL_CNN
from d3gu_ext.training.devices import find_device
from d3gu_ext.training.settings import parse_settings

_HEADER = "# The settings of d3gu-run demo\n"
_SETTINGS = {
    "source": SOURCE_DOMAIN,
    "recipe": "finetune",
    "backbone": SMALL_CNN,
    "image_size": 16,
    "bottleneck": 64,
    "hidden": 128,
    "backbone_lr_scale": 1.0,  # it starts untrained
    "pretrain_steps": 400,
    "pretrain_lr": 0.02,
    "stage_steps": 125,
    "stage_lr": 0.02,
    "min_crop_area": 0.85,
    "flip": False,  # a mirrored digit is no digit
}


@ranks.joined()
def demo(out: Path, **settings: Any) -> Results:
    """Writes `data` and `settings.yaml` into `out`, unless they are there, and runs that experiment in `out/run`."""
    find_device(parse_settings(_SETTINGS | settings).device)  # refuses bad options before anything is written
    data, config = _write_input(out)
    return experiment(data, out=out / "run", config=config, **settings)


@ranks.first_only
def _write_input(out: Path) -> tuple[Path, Path]:
    data, config = out / "data", out / "settings.yaml"
    if not (config.is_file() and config.read_bytes().startswith(_HEADER.encode())):
        if out.exists() and (out.is_file() or visible(out)):
            raise InputError(f"{out} exists and is not the demo's folder; choose another --out")
        write_atomically(config, (_HEADER + yaml.safe_dump(_SETTINGS, sort_keys=False)).encode())
    with FileLock(out / ".data.lock"):
        if not data.exists():  # it is whole or absent, and after a kill the same images are written again
            write_digits(partial := out / ".data.partial")
            partial.rename(data)
    return data, config
