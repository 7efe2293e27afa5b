"""An experiment knows every target label, and may learn only from those that it has paid for."""

import itertools
import random
from typing import get_args

import pytest
from image_folders import CLASSES, QUICK, files_in, write_domains, write_lists

import d3gu_ext as d3
from d3gu_ext.training.settings import Settings

RECIPES, OBJECTIVES = (get_args(Settings.model_fields[name].annotation) for name in ("recipe", "objective"))
SHORT = QUICK | {"pretrain_steps": 2, "stage_steps": 2}
DIANA = {"sampler": "diana", "consistency_sets": "cc+uc+ui+ci"}


@pytest.fixture
def data(tmp_path):
    write_lists(root := write_domains(tmp_path / "data", studio=9, shop=6, street=9))
    return root


def outcome(data, name, settings):
    stages = d3.experiment(data, out=data.parent / name, **settings).stages
    return [stage.picks for stage in stages], files_in(data.parent / name / "checkpoints")


def scramble(data, spared):
    """Each target's label but those `spared` becomes another, in a way that also changes the sizes of the classes."""
    luck = random.Random(0)

    def relabel(name, label):
        return label if name in spared or "studio" in name else (label + luck.choice([1, 2])) % len(CLASSES)

    write_lists(data, relabel)


def assert_blind(data, settings):
    picks, weights = outcome(data, "honest", settings)
    scramble(data, spared=set(itertools.chain(*picks)))
    assert outcome(data, "scrambled", settings) == (picks, weights)


@pytest.mark.parametrize("propagation", [False, True])
@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("recipe", RECIPES)
def test_labels_that_were_never_picked_change_no_pick_and_no_weight(data, recipe, objective, propagation):
    method = {"recipe": recipe, "objective": objective, "propagation": propagation}
    assert_blind(data, SHORT | method | (DIANA if objective == "diana" else {}))


def test_nor_do_they_through_prototypes(data):
    assert_blind(data, SHORT | {"sampler": "lamda", "pseudo_prototypes": True, "resample_source": True})


def test_nor_do_they_without_a_source(data):
    outcome(data, "model", SHORT | {"stages": 0})
    assert_blind(data, {"from_run": data.parent / "model", "stage_steps": 2, "budget": 3, "stages": 2, "device": "cpu"})


def test_the_labels_that_were_picked_do_change_the_weights(data):
    _, weights = outcome(data, "honest", SHORT)
    scramble(data, spared=())
    assert outcome(data, "scrambled", SHORT)[1] != weights
