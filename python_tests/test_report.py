"""`report.html` in Chromium, and the command that writes it."""

import base64
import io
import json
import shutil
import subprocess
import sys
from statistics import fmean, stdev

import matplotlib
import pytest
import released
import test_page
from image_folders import COLOURS, QUICK, files_in, write_domains, write_image
from jobs import colour_of, start, true_labels, write_job_data
from playwright.sync_api import expect
from typer.testing import CliRunner

import d3gu_ext as d3
from d3gu_ext.cli.app import app
from d3gu_ext.report import plots

browser, page = test_page.browser, test_page.page
GRID = {name: value for name, value in QUICK.items() if name != "source"} | {"stages": 1}


@pytest.fixture
def blank_plots():
    """Here the plots are drawn."""


@pytest.fixture
def data(tmp_path):
    return write_domains(tmp_path / "data")


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(released.STORED / "released-0.1.0.tar.xz", tmp_path / "old", filter="data")
    return tmp_path / "old"


def show(page, file):
    """Opens the page on a phone. It must ask for no other file, show every image, and not scroll sideways."""
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(file.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def card(page, title):
    return page.locator("figure").filter(has=page.get_by_text(title, exact=True))


def table(page, title):
    rows = card(page, title).locator("tr").all()
    return [[" ".join(text.split()) for text in row.locator("th, td").all_text_contents()] for row in rows]


def content_of(image):
    return base64.b64decode(image.get_attribute("src").partition(",")[2])


def test_an_experiment_ends_with_a_page_of_its_results(page, data, out):
    write_image(data, "shop/blue/mislabelled.png", "red")  # so that there is a confusion to show
    stages = d3.experiment(data, out=out, **QUICK | {"sampler": "diana"}).stages
    show(page, out / "report.html")
    expect(page.locator("h1")).to_have_text("studio → shop, street")
    expect(page.locator(".notice")).to_have_count(0)
    header, shop, *_ = table(page, "By target and stage")
    assert header == ["labels", "0", "3", "6"]
    for cell, domain in zip(shop[1:], [stage.domains["shop"] for stage in stages], strict=True):
        assert cell == f"{domain.accuracy:.1f}" + (f" +{domain.picked}" if domain.picked else "")

    picks = stages[1].picks + stages[2].picks
    assert page.locator(".picks b").all_text_contents() == [path.split("/")[1] for path in picks]
    for path, thumbnail in zip(picks, page.locator(".picks img").all(), strict=True):
        assert thumbnail.get_attribute("alt") == path
        assert colour_of(io.BytesIO(content_of(thumbnail))) == colour_of(data / path)
    expect(card(page, "The pool by entropy").locator("img")).to_have_count(2)
    error = fmean(stage.pick_error for stage in stages[1:])
    expect(card(page, "Error rate of the picks")).to_contain_text(f"{error:.1f}% on average")

    rates = [rate for each in stages[2].diagnostics.consistency for rate in (each.well_learnt, each.underfitted)]
    assert table(page, "Consistency rate by loss quantile")[2] == ["2", *(f"{rate:.1f}" for rate in rates)]
    expect(card(page, "Four-category accuracy").locator("img")).to_have_count(1)
    aimed = sum(stage.diagnostics.picked["ui"] for stage in stages[1:]) / 6
    expect(card(page, "The picks' categories")).to_contain_text(f"{aimed:.0%} are uncertain and inconsistent")
    distances, worst = stages[0].domain_distances.pairs["street"], stages[0].confusions[0]
    assert table(page, "After stage 0")[2] == ["street", f"{distances['studio']:.2f}", f"{distances['shop']:.2f}"]
    confusion = page.get_by_label("Most confused classes").locator("li").first
    expect(confusion).to_have_text(f"{worst.label} → {worst.predicted} {worst.images} of {worst.of}")


@pytest.mark.filterwarnings("error:Glyph")
def test_names_stay_text(page, tmp_path, out):
    names = ['<img src=x onerror="alert(1)">', "$\\frac{$ 東京 {{7}}", "_" + "long" * 40]
    for domain in ("studio", *names):
        for label, colour in zip(names, COLOURS, strict=False):
            write_image(tmp_path / "data", f"{domain}/{label}/'\"><u>.png", colour)
    d3.experiment(tmp_path / "data", out=out, **QUICK | {"budget": 9, "stages": 1})
    show(page, out / "report.html")
    assert card(page, "Each target").locator("li").all_text_contents() == sorted(names)
    assert set(page.locator(".picks b").all_text_contents()) == set(names)
    expect(page.locator("u, script, [onerror]")).to_have_count(0)


def test_a_job_shows_what_it_has_measured_and_the_open_round(page, tmp_path, out):
    data = write_job_data(tmp_path / "data")
    run = start(data, out, audit=6)
    show(page, out / "report.html")
    expect(page.locator(".notice")).to_contain_text("Accuracy is unknown")
    expect(page.get_by_text("3 picks a round by gu-kmeans")).to_be_visible()
    expect(page.locator(".picks i")).to_have_count(3)  # suggestions; those of the audit would sway its answers

    run.add_labels(true_labels(data, run.picks))
    show(page, d3.write_report(out))
    expect(page.locator(".notice").first).to_contain_text("has not seen the latest answers")
    run.advance()
    show(page, out / "report.html")
    stage = run.results.stages[1]
    cell = f"{stage.audit.accuracy:.1f} {stage.audit.low:.0f}–{stage.audit.high:.0f}, n=6"
    assert table(page, "Audit accuracy")[-1] == ["all", "", cell]
    assert sum(each.images for each in stage.confusions) == round(6 * (1 - stage.audit.accuracy / 100))
    expect(page.locator("summary").last).to_have_text("Round 2 3 picks, 3 without an answer")


def test_a_comparison_shows_the_spread_and_the_sweep_of_all_that_its_folder_holds(page, data, out):
    sweep = d3.compare(data, out=out, grid={"stage_lr": [0.03, 0.02]}, sources=["studio"], seeds=[0, 1], **GRID)
    assert list(out.rglob("report.html")) == [out / "report.html"]
    d3.compare(data, out=out, sources=["shop"], seeds=[0], stage_lr=0.03, **GRID | {"pretrain_steps": 7})
    show(page, out / "report.html")
    header, low, high = table(page, "Accuracy in % with 3 labels")
    assert header[:4] == ["stage_lr", "shop", "studio", "mean"]
    (runs,) = sweep.variants[1].runs.values()
    seeds = [run.stages[1].accuracy for run in runs]
    assert low[:4] == ["0.02", "", f"{fmean(seeds):.2f} ± {stdev(seeds):.2f}", ""]
    assert high[0] == "0.03" and all(high[1:4])
    assert b">0.02<" in content_of(page.get_by_label("Sweep of stage_lr").locator("img").last)
    errors = [run.stages[1].pick_error for run in runs]
    assert table(page, "Mean over the rounds")[1][2] == f"{fmean(errors):.1f} ± {stdev(errors):.1f}"


def test_released_folders_say_what_they_cannot_show(page, old):
    show(page, d3.write_report(old / "finished"))
    accuracy = json.loads((old / "finished/results.json").read_text())["stages"][1]["accuracy"]
    expect(page.locator(".headlines dt").first).to_have_text(f"{accuracy:.1f}%")
    for section in ("Picks", "Most confused classes", "Domain distances"):
        expect(page.get_by_label(section)).to_contain_text("version")
    changed, *_ = page.locator(".absent").all_text_contents()
    write_image(old / "data", changed, "yellow")
    show(page, d3.write_report(old / "finished", data=old / "data"))
    expect(page.locator(".picks img")).to_have_count(2)
    expect(page.locator(".absent")).to_have_text(changed)

    show(page, d3.write_report(old / "interrupted"))
    expect(page.locator(".notice")).to_contain_text("got to stage 0 of 1")
    show(page, d3.write_report(old / "job"))  # its data has moved
    expect(page.locator(".absent")).to_have_count(3)
    show(page, d3.write_report(old / "table"))
    assert [row[0] for row in table(page, "Accuracy in % with 3 labels")] == ["sampler", "margin", "random"]


@pytest.mark.parametrize(
    "folder, notice", [("finished", "first stage"), ("job", "first stage"), ("table", "2 unfinished runs")]
)
def test_a_folder_without_results_says_so(page, old, folder, notice):
    for results in old.rglob("results.json"):
        results.unlink()
    show(page, d3.write_report(old / folder))
    expect(page.locator(".notice")).to_contain_text(notice)


def test_the_page_depends_on_the_run_folder_alone(data, tmp_path, out):
    with matplotlib.rc_context({"text.usetex": True}):
        d3.experiment(data, out=out, **QUICK | {"stages": 1})
        assert matplotlib.rcParams["text.usetex"]
    shutil.rmtree(data)
    shutil.rmtree(out / "checkpoints")
    script = "import sys; from d3gu_ext.cli import main; sys.modules['torch'] = None; main()"
    arguments = ["report", shutil.move(out, tmp_path / "moved"), "--out", tmp_path / "again.html"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    assert (tmp_path / "again.html").read_bytes() == (tmp_path / "moved/report.html").read_bytes()


def test_a_failure_to_draw_loses_no_result(data, out, monkeypatch, capsys):
    monkeypatch.setattr(plots, "curves", lambda *_: 1 / 0)
    assert d3.experiment(data, out=out, **QUICK) == d3.Run.open(out).results
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert not (out / "report.html").exists()


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["data"], "neither a run folder nor"),
        (["nowhere"], "neither a run folder nor"),
        (["finished", "--out", "finished/results.json"], ".html file"),
        (["finished", "--data", "nowhere"], "does not exist"),
    ],
)
def test_bad_arguments_get_one_message_and_change_nothing(old, monkeypatch, arguments, message):
    monkeypatch.chdir(old)
    before = files_in(old)
    result = CliRunner().invoke(app, ["report", *arguments])
    assert result.exit_code == 2 and message in result.output
    assert files_in(old) == before
