import csv
import statistics

import pytest
from image_folders import QUICK, files_in, write_domains, write_image

import d3gu_ext as d3
from d3gu_ext.data.errors import InputError
from d3gu_ext.report.comparison import Comparison, Task, Variant
from d3gu_ext.report.published import published
from d3gu_ext.report.results import Results, StageResult
from d3gu_ext.samplers import SAMPLERS, highest
from d3gu_ext.training.trainer import Trainer

SETTINGS = {name: value for name, value in QUICK.items() if name != "source"} | {"quiet": True}
OFFICE = ("amazon", "dslr", "webcam")


@pytest.fixture
def data(tmp_path):
    return write_domains(tmp_path / "data")


@pytest.fixture
def steps(monkeypatch):
    """The stage of every training step taken."""
    taken, take_step = [], Trainer.take_step
    monkeypatch.setattr(Trainer, "take_step", lambda self: taken.append(self._stage) or take_step(self))
    return taken


def test_a_shared_pretraining_gives_the_results_of_separate_experiments(data, tmp_path, steps):
    grid = {"sampler": ["margin", "lamda"], "stage_lr": [0.001, 0.05]}
    comparison = d3.compare(data, out=tmp_path / "all", grid=grid, sources=["shop"], seeds=[4], **SETTINGS)
    assert steps.count(0) == QUICK["pretrain_steps"]
    last = {"sampler": "lamda", "stage_lr": 0.05, "propagation": False}  # which compare leaves off
    alone = d3.experiment(data, out=tmp_path / "one", source="shop", seed=4, **last, **SETTINGS)
    assert comparison.variants[3].name == {"sampler": "lamda", "stage_lr": "0.05"}
    assert list(comparison.variants[3].runs.values()) == [[alone]]
    (tmp_path / "one/report.html").unlink()  # a comparison makes one page, not one for each run
    assert files_in(tmp_path / "one") in [files_in(run) for run in (tmp_path / "all/runs").iterdir()]


def test_only_new_runs_are_trained_and_changed_data_is_noticed(data, steps):
    def run(**grid):
        steps.clear()
        d3.compare(data, out=data / "table", grid=grid, sources=["shop"], seeds=[0], **SETTINGS)
        return steps.count(0), steps.count(1)

    assert run(sampler=["gu-kmeans"]) == (6, 5)
    assert run(beta=[4, 2]) == (0, 5)
    assert run(beta=[2], alpha=[1, 0.5]) == (6, 5)
    write_image(data, "street/red/new.png")
    with pytest.raises(InputError, match="other images"):
        run(beta=[4, 2])


def test_every_sampler_runs_in_the_loop(data, tmp_path):
    comparison = d3.compare(
        data, out=tmp_path / "all", grid={"sampler": SAMPLERS}, sources=["shop"], seeds=[0], **SETTINGS
    )
    for variant in comparison.variants:
        ((results,),) = variant.runs.values()
        assert len({pick for stage in results.stages for pick in stage.picks}) == 6


def test_an_edited_sampler_is_run_again(data, tmp_path):
    def picks(sampler):
        comparison = d3.compare(data, out=tmp_path / "t", sampler=sampler, sources=["shop"], seeds=[0], **SETTINGS)
        return next(iter(comparison.variants[0].runs.values()))[0].stages[1].picks

    first = picks(lambda pool, budget: highest(pool.features[:, 0], budget))
    assert not set(first) & set(picks(lambda pool, budget: highest(-pool.features[:, 0], budget)))


def test_a_mean_over_tasks_that_are_not_all_the_papers_has_no_published_figure():
    runs = {Task("amazon", "Office-31", "amazon"): [results(80)], Task("dslr", None, "dslr"): [results(80)]}
    variant = Variant({}, "margin", "binary", runs=runs)
    assert [bool(score.published) for _, score in Comparison([variant]).scores(variant, 30)] == [True, False, False]


def test_pairs_and_the_csv(data, tmp_path):
    comparison = d3.compare(data, out=tmp_path / "pairs", pairs=True, seeds=[0, 1], **SETTINGS | {"stages": 1})
    runs = comparison.variants[0].runs
    assert [task.name for task in runs][:3] == ["shop→street", "shop→studio", "street→shop"] and len(runs) == 6
    by_seed = [statistics.mean(seeds[seed].stages[1].accuracy for seeds in runs.values()) for seed in (0, 1)]
    with (tmp_path / "pairs/table.csv").open(encoding="utf-8-sig") as file:
        (line,) = [line for line in csv.DictReader(file) if (line["labels"], line["task"]) == ("3", "mean")]
    assert float(line["accuracy"]) == pytest.approx(statistics.mean(by_seed), abs=0.006)
    assert float(line["deviation"]) == pytest.approx(statistics.stdev(by_seed), abs=0.006)


def results(accuracy):
    stages = [{"labels": 0, "accuracy": 50}, {"labels": 30, "accuracy": accuracy}]
    return Results(
        stages=[StageResult(**each, accuracy_unpicked=accuracy - 1, picks=[], domains={}) for each in stages]
    )


def test_a_table_worked_out_on_paper():
    runs = {
        Task(name, "Office-31", name): [results(80 + 3 * at), results(82 + 3 * at)] for at, name in enumerate(OFFICE)
    }
    comparison = Comparison([Variant({"note": "=a_b&"}, "margin", "decomposed", runs=runs)])
    ((title, (header, row)),) = comparison.tables()
    assert title == "Accuracy in % with 30 labels"
    assert header == ["note", *OFFICE, "mean", "unpicked", "published"]
    assert row[1:] == ["81.00 ± 1.41", "84.00 ± 1.41", "87.00 ± 1.41", "84.00 ± 1.41", "83.00", "85.16 (binary)"]
    assert r"=a\_b\& & 81.00 $\pm$ 1.41" in comparison.as_latex()
    assert "'=a_b&,30,dslr,84.0,1.41,83.0,82.24,binary" in comparison.as_csv()


@pytest.mark.parametrize(
    ("query", "mean"),
    [
        (("Office-31", 120, "gu-kmeans", "decomposed", OFFICE), 92.33),
        (("Office-31", 0, "clue", "decomposed", OFFICE), 80.65),
        (("Office-31", 30, "clue", "binary", OFFICE), 85.92),
        (("OfficeHome", 400, "sdm", "all-way", ("art", "clipart", "product", "real")), 70.13),
        (("DomainNet", 10_000, "lamda", "binary", ["quickdraw"]), 40.73),
    ],
)
def test_published_figures_average_to_the_papers_means(query, mean):
    assert published(*query) == (pytest.approx(mean, abs=0.011), query[3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"sampler": ["random", "nope"]}}, "sampler must be one of"),
        ({"grid": {"loss": ["binary", "none"], "sampler": ["aada"]}}, "aada needs a discriminator"),
        ({"grid": {"betta": [1]}}, "unknown setting 'betta'"),
        ({"grid": {"beta": [1, 1]}}, "all different"),
        ({"grid": {"seed": [1, 2]}}, "not a setting to compare"),
        ({"grid": {"budget": [1, 2]}}, "both one value and a list"),
        ({"sources": ["shop", "moon"]}, "unknown domain 'moon'"),
    ],
)
def test_a_bad_point_anywhere_in_the_grid_is_refused_before_any_run(data, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        d3.compare(data, out=tmp_path / "table", **SETTINGS | options)
    assert not (tmp_path / "table").exists()
