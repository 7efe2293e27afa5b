"""Takes a round through a real Label Studio server on loopback, and reads back each of its three exports.

    python -m venv studio && studio/bin/pip install label-studio
    python scripts/label_studio_round_trip.py studio/bin/label-studio

It needs the `test` extra and `chromium` on PATH. Some answers are clicked in the browser and the rest posted to the
API; all are taken from the folder names of the demo's digits.
"""

import argparse
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, expect, sync_playwright

import d3gu_ext as d3
from d3gu_ext.data.digits import SOURCE_DOMAIN, write_digits

USER, PASSWORD = "labeller@example.com", secrets.token_hex()
AWKWARD_CLASSES = ['<b>&"é', "=1+1", "$5 bill"]
EXPORTS = {"JSON": "full.json", "JSON_MIN": "min.json", "CSV": "table.csv"}
NO_CALLS_HOME = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "FEATURE_FLAGS_OFFLINE": "true",
}


@contextmanager
def server(program: Path, scratch: Path) -> Iterator[str]:
    """Starts Label Studio, and yields its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", str(port)]
    command += ["--data-dir", scratch / "server", "--username", USER, "--password", PASSWORD]
    log = scratch / "server.log"
    environment = os.environ | NO_CALLS_HOME | {"XDG_CONFIG_HOME": str(scratch), "XDG_DATA_HOME": str(scratch)}
    with log.open("w") as output, subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process:
        try:
            while not listens(port):
                if process.poll() is not None:
                    raise SystemExit(f"Label Studio stopped:\n{log.read_text()}")
                time.sleep(1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def logged_in(address: str) -> Iterator[Page]:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(base_url=address)
        page.set_default_timeout(120_000)
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto("/user/login/")
        page.fill("[name=email]", USER)
        page.fill("[name=password]", PASSWORD)
        with page.expect_navigation():
            page.press("[name=password]", "Enter")
        yield page


def call(page: Page, path: str, data: object = None) -> bytes:
    response = page.request.fetch(f"/api/{path}", method="GET" if data is None else "POST", data=data)
    if not response.ok:
        raise SystemExit(f"{path}: {response.status} {response.text()[:1000]}")
    return response.body()


def click_answer(page: Page, project: int, task: dict[str, Any], label: str) -> None:
    page.goto(f"/projects/{project}/data?task={task['id']}")
    image = page.locator(".lsf-editor img[src^='data:image/jpeg'], .lsf-editor img[src^='blob:']").first
    expect(image).to_have_js_property("naturalWidth", 32, timeout=120_000)
    page.locator(".lsf-choices").get_by_text(label.replace("$", "＄")).click()
    with page.expect_response(lambda response: response.request.method == "POST" and "annotations" in response.url):
        page.get_by_role("button", name="Submit").first.click()


def post_answer(page: Page, task: dict[str, Any], label: str, **more: object) -> None:
    result = {"from_name": "label", "to_name": "image", "type": "choices", "value": {"choices": [label]}}
    call(page, f"tasks/{task['id']}/annotations/", {"result": [result], **more})


def answer(page: Page, project: int) -> tuple[dict[str, str], str]:
    """Answers untidily. Returns the label that each path should get, and the path on which Skip was pressed."""
    tasks = json.loads(call(page, f"projects/{project}/export?exportType=JSON&download_all_tasks=true"))
    clicked, (_untouched, skipped, unusable, disputed, *plain) = tasks[:3], tasks[3:]
    expected = {}
    for task, label in zip(clicked, AWKWARD_CLASSES, strict=True):
        click_answer(page, project, task, label)
        expected[task["data"]["path"]] = label
    for task in plain:
        expected[task["data"]["path"]] = Path(task["data"]["path"]).parent.name
        post_answer(page, task, expected[task["data"]["path"]])
    post_answer(page, skipped, "0", was_cancelled=True)
    post_answer(page, unusable, "(unusable)")
    post_answer(page, disputed, "1")
    post_answer(page, disputed, "7")
    expected |= {unusable["data"]["path"]: "(unusable)", disputed["data"]["path"]: "(disputed)"}
    return expected, skipped["data"]["path"]


def round_trip(page: Page, scratch: Path) -> None:
    write_digits(scratch / "data")
    settings: dict[str, Any] = {"backbone": "small-cnn", "image_size": 16, "budget": 10, "audit": 2, "quiet": True}
    run = d3.Run.start(
        scratch / "data", source=SOURCE_DOMAIN, out=scratch / "run", add_classes=AWKWARD_CLASSES, **settings
    )
    config, tasks = ((run.folder / f"round-1/label-studio.{kind}").read_text("utf-8") for kind in ("xml", "json"))
    project = json.loads(call(page, "projects/", {"title": "Round trip", "label_config": config}))["id"]
    imported = json.loads(call(page, f"projects/{project}/import", json.loads(tasks)))
    print(f"Imported {imported['task_count']} tasks with {imported['prediction_count']} suggestions")
    expected, skipped = answer(page, project)
    for form, name in EXPORTS.items():
        (scratch / name).write_bytes(call(page, f"projects/{project}/export?exportType={form}&download_all_tasks=true"))
        copy = d3.Run.open(shutil.copytree(run.folder, scratch / form), quiet=True)
        copy.add_labels(scratch / name)
        copy.advance()
        stored = {label.path: label.label for label in copy.labels}
        if stored != expected | ({skipped: "(skip)"} if form == "JSON" else {}) or copy.round != 2:
            raise SystemExit(f"{form}: stored {stored}, expected {expected}")
        print(f"{form}: {len(stored)} answers as given, and round 2 written")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path, help="the label-studio command")
    program = parser.parse_args().program
    with tempfile.TemporaryDirectory() as folder:
        os.environ["D3GU_CACHE"] = folder
        with server(program, Path(folder)) as address, logged_in(address) as page:
            print("Label Studio", json.loads(call(page, "version/"))["release"])
            round_trip(page, Path(folder))


if __name__ == "__main__":
    main()
