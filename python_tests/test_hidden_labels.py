"""An experiment knows every target label, and may learn only from those that it has paid for."""

import itertools
import random
from typing import get_args

import pytest
from image_folders import CLASSES, QUICK, files_in, write_domains, write_lists

import d3gu_ext as d3
from d3gu_ext.runs.oracle import Oracle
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


@pytest.mark.parametrize("declared", [False, True])
def test_of_a_class_that_the_source_lacks_only_its_place_in_the_list_is_known(data, declared):
    """The list sizes the classifier. If `classes.txt` gives it, even whether the class occurs stays hidden."""

    def give_new_class_to(images):
        write_lists(data, lambda name, label: len(CLASSES) if name in images else label)

    if declared:
        (data / "classes.txt").write_text("\n".join([*CLASSES, "yellow"]))
    give_new_class_to(first := set() if declared else {"shop/blue/00.png"})
    picks, weights = outcome(data, "honest", SHORT)
    street = {path.relative_to(data).as_posix() for path in data.glob("street/*/*")}
    give_new_class_to(street.difference(*picks) | first.intersection(itertools.chain(*picks)))
    assert outcome(data, "scrambled", SHORT) == (picks, weights)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_these_tests_notice_a_single_label_that_leaks(data, objective, monkeypatch):
    paid_for = Oracle.labels

    def with_one_more(oracle, stage):
        labels, dataset = paid_for(oracle, stage), oracle._dataset
        row = next(row for row in dataset.pool_rows().tolist() if row not in labels)
        return labels | {row: dataset.samples[row].label} if stage == SHORT["stages"] else labels

    monkeypatch.setattr(Oracle, "labels", with_one_more)
    with pytest.raises(AssertionError):
        assert_blind(data, SHORT | {"objective": objective})
