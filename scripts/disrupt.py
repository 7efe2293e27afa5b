"""Kills, interrupts and starves the commands at every change that they make to a file, and at random moments.

    python scripts/disrupt.py [STORY ...] [--random 20] [--every 1] [--small-disk DIR]

python_tests/disruptions.py has the stories, and what must hold after each trial. It needs Linux and no GPU.
"""

import argparse
import contextlib
import os
import random
import signal
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

os.environ.update(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")  # neither a card nor a pool of threads survives a fork
sys.path.insert(0, str(Path(__file__).parents[1] / "python_tests"))

from disruptions import STORIES, Step, disk_full_at, files_limited_to, signal_after, signal_at, unbroken_steps

_PAGE = 4096
_SIGNALS = (signal.SIGINT, signal.SIGTERM)

Trial = tuple[str, list[dict]]  # its kind, and its faults in turn


def trials(step: Step, moments: int, every: int, chance: random.Random) -> Iterator[Trial]:
    def moment() -> float:
        return chance.uniform(0, step.seconds)

    for change in range(chance.randrange(every), len(step.changes), every):
        kind, path = step.changes[change]
        if kind != "sync" or path.endswith((".partial", ".bin")):  # a kill cannot tell whether a folder was synced
            yield "kill at a change", [signal_at(change)]
        if kind != "remove":
            yield "disk full at a change", [disk_full_at(change)]
    for _ in range(moments):
        yield "kill at random, thrice", [signal_after(moment() / share) for share in (1, 2, 2)]
    for _ in range(moments // 2):
        change = chance.randrange(len(step.changes))
        yield "kill at a change, twice", [signal_at(change), signal_at(chance.randrange(8))]
        yield "SIGINT or SIGTERM at a change", [signal_at(change, chance.choice(_SIGNALS))]
        yield "SIGINT or SIGTERM at random", [signal_after(moment(), chance.choice(_SIGNALS))]
        yield "limit on a file's size", [files_limited_to(int(2 ** chance.uniform(6, 18)))]


def on_a_small_disk(step: Step, moments: int, chance: random.Random) -> Iterator[Trial]:
    pages = sum(len(content) // _PAGE + 1 for name, content in step.after.items() if step.before.get(name) != content)
    for _ in range(moments):
        yield "a disk that is really full", [_leaving(int(pages ** chance.random()), step.folder.with_name("filler"))]


def _leaving(pages: int, filler: Path) -> dict:
    def fill() -> None:
        with filler.open("wb", buffering=0) as file:
            with contextlib.suppress(OSError):
                while file.write(bytes(2**20)):
                    pass
            file.truncate(max(0, file.tell() - pages * _PAGE))
            os.dup(file.fileno())  # the room comes back when the command ends
        filler.unlink()

    return {"prepare": fill}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stories", nargs="*", default=STORIES, metavar="STORY", help=", ".join(STORIES))
    parser.add_argument("--random", type=int, default=20, help="trials at random moments, for each command")
    parser.add_argument("--every", type=int, default=1, help="take only every so many of the changes")
    parser.add_argument("--small-disk", type=Path, help="a file system of some 30 MB to fill, in place of other faults")
    arguments = parser.parse_args()

    stops: Counter[str] = Counter()
    failures = 0
    for story in arguments.stories:
        chance = random.Random(story)
        with tempfile.TemporaryDirectory(dir=arguments.small_disk) as folder, blank_plots():
            for step in unbroken_steps(story, Path(folder, "work")):
                if arguments.small_disk:
                    planned = on_a_small_disk(step, arguments.random, chance)
                else:
                    planned = trials(step, arguments.random, arguments.every, chance)
                for kind, faults in planned:
                    try:
                        stops[kind] += sum(ending.status != 0 for ending in step.trial(*faults))
                    except AssertionError:
                        failures += 1
                        print(f"FAILED: {story}, {step.command}, {kind}\n{traceback.format_exc()}", flush=True)
        print(f"After {story}: {failures} failures; commands stopped by {dict(stops)}", flush=True)
    sys.exit(1 if failures else 0)


def blank_plots() -> contextlib.AbstractContextManager[object]:
    """Drawing takes longer than these runs, and writes no file."""
    plots = {"curves": lambda *_: "", "stacked_bars": lambda *_: "", "pool_maps": lambda *_: ("", "")}
    return mock.patch.multiple("d3gu_ext.report.plots", **plots)


if __name__ == "__main__":
    main()
