"""Everything that decides what a run does. This module loads no torch."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from d3gu_ext.data.errors import InputError
from d3gu_ext.training.official import official_settings
from d3gu_ext.training.official_file import is_official
from d3gu_ext.training.yaml_files import load_yaml

Category = Literal["cc", "uc", "ui", "ci"]  # DiaNA's: confident or uncertain, and consistent or inconsistent


class Settings(BaseModel):
    """`with_recipe` replaces the defaults of settings that were not given.

    A run folder that lacks a setting is older than it, and gets the default here. So these never change.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True
    )

    source: str
    targets: list[str] | None = None
    lists: str | None = None
    from_run: str | None = None
    load_from: str | None = None
    skip_broken: bool = False
    recipe: Literal["frozen", "finetune", "paper"] = "frozen"
    seed: NonNegativeInt = 0

    sampler: str = "gu-kmeans"
    budget: PositiveInt = 30
    budget_share: Annotated[float, Field(gt=0, le=1)] | None = None
    stages: NonNegativeInt = 4
    beta: NonNegativeFloat = 4.0
    n_init: PositiveInt = 1
    subsample: PositiveInt | None = None
    temperature: PositiveFloat = 1.0
    neighbours: Annotated[int, Field(ge=1, le=15)] = 10
    pseudo_prototypes: bool = False
    tau: Annotated[float, Field(ge=0, le=1)] = 0.95
    top_k: PositiveInt | None = None

    backbone: str = "vit_small_patch14_dinov2.lvd142m"
    image_size: Annotated[int, Field(ge=8)] = 224
    bottleneck: NonNegativeInt = 256
    hidden: PositiveInt = 512
    loss: Literal["decomposed", "all-way", "binary", "none"] = "decomposed"
    alpha: NonNegativeFloat = 1.0
    objective: Literal["d3gu", "diana", "mme", "shot"] = "d3gu"
    propagation: bool = False
    cosine_head: bool = False
    margin_loss: bool = False
    resample_source: bool = False

    source_weight: NonNegativeFloat = 0.1
    consistency_weight: NonNegativeFloat = 0.5
    entropy_weight: NonNegativeFloat = 0.1
    consistency_sets: list[Category] = ["cc"]
    entropy_sets: list[Category] = ["uc"]
    strong_views: PositiveInt = 2
    mme_weight: NonNegativeFloat = 0.1
    shot_weight: NonNegativeFloat = 1.0

    source_batch: PositiveInt = 64
    target_batch: PositiveInt = 32
    labelled_batch: PositiveInt = 8
    pretrain_steps: PositiveInt = 400
    pretrain_epochs: PositiveInt | None = None
    pretrain_lr: PositiveFloat = 0.01
    stage_steps: PositiveInt = 120
    labelled_epochs: PositiveInt | None = None
    stage_epochs: PositiveInt | None = None
    stage_lr: PositiveFloat = 0.005
    optimiser: Literal["sgd", "adam", "adadelta"] = "sgd"
    weight_decay: NonNegativeFloat = 0.0005
    backbone_lr_scale: NonNegativeFloat = 0.1
    min_crop_area: Annotated[float, Field(gt=0, le=1)] = 0.08
    flip: bool = True

    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: bool | None = None
    checkpoint_minutes: NonNegativeFloat = 3.0

    @property
    def comes_pretrained(self) -> bool:
        return bool(self.from_run or self.load_from)

    @property
    def divides_pool(self) -> bool:
        """Whether rounds need DiaNA's four categories."""
        return "diana" in (self.sampler, self.objective)

    @model_validator(mode="before")
    @classmethod
    def _with_implied(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Only D³GU's objective comes with a domain loss, which needs a source. Another run knows its own source."""
        if given.get("from_run") is not None:
            return {"loss": "none", "source": ""} | given
        return given if given.get("objective", "d3gu") == "d3gu" else {"loss": "none"} | given

    @field_validator("consistency_sets", "entropy_sets", mode="before")
    @classmethod
    def _split_sets(cls, sets: object) -> object:
        """`cc+ci` serves where a comma would separate the values to compare."""
        names = re.findall(r"[^\s,+]+", sets.lower()) if isinstance(sets, str) else sets or []
        return [name for name in names if name != "none"] if isinstance(names, list) else names

    @field_validator("targets", mode="before")
    @classmethod
    def _split_at_commas(cls, targets: object) -> object:
        return [name for name in str(targets).split(",") if name.strip()] if isinstance(targets, str | int) else targets

    @field_validator("backbone", "device", mode="before")
    @classmethod
    def _as_text(cls, value: object) -> str:
        return str(value)  # it may be a Path or a torch.device

    @field_validator("lists", "from_run", "load_from", mode="before")
    @classmethod
    def _as_path(cls, value: object) -> str | None:
        return None if value is None else str(Path(str(value)))


def parse_settings(
    given: Mapping[str, object], config: Path | None = None, say: Callable[[str], None] = lambda note: None
) -> Settings:
    """The settings of the YAML file `config`, overridden by those `given`."""
    from_file = _read_config(config, given, say) if config else {}
    if "sampler" not in given and ":" in str(from_file.get("sampler")):
        raise InputError(f"{config} names a sampler's code, which a file may not run; give it with --sampler")
    if "budget" in given:
        from_file.pop("budget_share", None)  # it would take the budget's place
    try:
        return Settings.model_validate({**from_file, **given})
    except ValidationError as error:
        problems = [
            _explain(problem) + (f" (in {config})" if problem["loc"][0] in from_file.keys() - given.keys() else "")
            for problem in error.errors()
        ]
        raise InputError("; ".join(problems)) from None


def _read_config(path: Path, given: Mapping[str, object], say: Callable[[str], None]) -> dict[str, object]:
    pairs = load_yaml(path)
    if is_official(pairs):
        return official_settings(path, pairs, given, say)
    pairs = [(key.replace("-", "_"), value) for key, value in pairs]
    if repeated := [key for key, times in Counter(key for key, _ in pairs).items() if times > 1]:
        raise InputError(f"{path} sets {repeated[0]} more than once")
    return dict(pairs)


def _explain(problem: Mapping[str, Any]) -> str:
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name.lower(), Settings.model_fields, n=1)
        return f"unknown setting {name!r}" + (f", perhaps {close[0]}" if close else "")
    if problem["type"] == "missing":
        return f"--{name} is required"
    return f"{name}{problem['msg'].removeprefix('Input')}, got {problem['input']!r}"
