"""Small data folders and settings, for the tests of data, training and experiments."""

import zlib

import numpy as np
from PIL import Image

COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40), "yellow": (200, 200, 40)}
CLASSES = ("blue", "green", "red")

QUICK = {
    "source": "studio",
    "backbone": "small-cnn",
    "image_size": 14,
    "bottleneck": 8,
    "hidden": 8,
    "source_batch": 8,
    "target_batch": 4,
    "labelled_batch": 2,
    "pretrain_steps": 6,
    "stage_steps": 5,
    "budget": 3,
    "stages": 2,
    "device": "cpu",
}


def write_image(root, name, colour="red"):
    """A noisy patch of colour, whose noise depends on its name."""
    noise = np.random.default_rng(zlib.crc32(name.encode())).integers(-40, 40, (20, 24, 3))
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((COLOURS[colour] + noise).astype(np.uint8)).save(path)
    return path


def write_domains(root, **sizes):
    """`root/<domain>/<colour>/<number>.png`, with the classes taking turns."""
    for domain, size in (sizes or {"studio": 18, "shop": 9, "street": 12}).items():
        (root / domain).mkdir(parents=True)
        for number in range(size):
            colour = CLASSES[number % len(CLASSES)]
            write_image(root, f"{domain}/{colour}/{number:02}.png", colour)
    return root


def write_lists(root, relabel=lambda name, label: label):
    """A list file for each folder that `write_domains` wrote."""
    for domain in [entry for entry in root.iterdir() if entry.is_dir()]:
        names = {path.relative_to(root).as_posix(): CLASSES.index(path.parent.name) for path in domain.rglob("*.png")}
        lines = [f"{name} {relabel(name, label)}\n" for name, label in names.items()]
        (root / f"{domain.name}.txt").write_text("".join(lines))


def files_in(folder):
    """Every file's content, to show that a folder has not changed."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
