"""`label.html` in Chromium."""

import shutil

import pytest
from image_folders import write_domains, write_image
from jobs import read_csv, start, stored
from playwright.sync_api import expect, sync_playwright

MARKUP, FORMULA, SCRIPT = '<b>&"é', "=1+1", "</script><script>document.title='run'</script>"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert errors == []


def open_round(page, tmp_path, name="run", **arguments):
    data = write_domains(tmp_path / f"{name} data", studio=9)
    for number in range(8):
        write_image(data, f"{FORMULA}/<i>&'é {number}.tif")
    run = start(data, tmp_path / name, pretrain_steps=1, **arguments)
    page.goto((run.folder / "round-1/label.html").as_uri())
    return run


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def save(page, tmp_path):
    with page.expect_download() as download:
        press(page, "Control+s")
    download.value.save_as(tmp_path / download.value.suggested_filename)
    return tmp_path / "round-1.csv"


def test_a_round_is_answered_from_the_keyboard_and_names_stay_text(page, tmp_path):
    hundreds = [f"kind {number}" for number in range(400)]
    run = open_round(page, tmp_path, budget=8, add_classes=[MARKUP, FORMULA, SCRIPT, *hundreds])
    picks = run.picks
    expect(page.locator("#image")).to_have_js_property("naturalWidth", 24)
    expect(page.locator("#path")).to_have_text(picks[0].path)
    expect(page.locator("#options span").first).to_have_text(picks[0].guesses[0].label)
    expect(page.get_by_text(SCRIPT)).to_have_count(1)
    press(page, "Enter", "2")
    for search in ('<B>&"e', "=1", "KIND 37"):
        page.keyboard.type(search)
        press(page, "Enter")
    page.reload()
    expect(page.locator("#count")).to_have_text("5 of 8 answered")
    press(page, "?", "!")
    assert page.locator("b, i").count() == 0 and page.title() == "Round 1"

    file = save(page, tmp_path)
    labels = [picks[0].guesses[0].label, picks[1].guesses[1].label, MARKUP, FORMULA, "kind 37", "(skip)", "(unusable)"]
    rows = read_csv(file)
    assert [row["label"] for row in rows[2:]] == [MARKUP, "'=1+1", *labels[4:], ""]
    assert [row | {"label": ""} for row in rows] == read_csv(run.folder / "round-1/picks.csv")
    run.add_labels(file)
    assert stored(run) == {pick.path: label for pick, label in zip(picks, labels, strict=False)}


def test_nothing_becomes_an_answer_by_accident(page, tmp_path):
    open_round(page, tmp_path, budget=3, audit=1, add_classes=["2 euros"])
    for _ in range(3):
        page.keyboard.down("Enter")  # held down, it answers the first image alone
    page.keyboard.up("Enter")
    press(page, "ArrowLeft", "Delete", "2", "Enter")  # with such a class, a digit searches
    page.keyboard.type("purple")
    press(page, "Enter")
    expect(page.locator("#count")).to_have_text("1 of 4 answered")
    press(page, "ArrowDown", "Enter", "ArrowRight", "Enter")
    expect(page.locator("#purpose")).to_contain_text("audit")
    assert [row["label"] for row in read_csv(save(page, tmp_path))] == ["2 euros", "purple", "", ""]


def test_another_task_on_the_same_images_starts_without_answers(page, tmp_path):
    open_round(page, tmp_path, budget=8)
    page.get_by_role("option").last.click()
    expect(page.locator("#count")).to_have_text("1 of 8 answered")
    open_round(page, tmp_path, "another", budget=8, add_classes=["purple"])
    expect(page.locator("#count")).to_have_text("0 of 8 answered")
