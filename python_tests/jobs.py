"""Small labelling jobs, and a stand-in for the person, who goes by an image's colour."""

import csv

import numpy as np
from image_folders import CLASSES, COLOURS, QUICK, write_domains, write_image
from PIL import Image

import d3gu_ext as d3

LEARNS = {"pretrain_steps": 40, "pretrain_lr": 0.01}


def write_job_data(root, size=12):
    """A labelled studio, and two targets that hold the same file names."""
    write_domains(root, studio=18)
    for folder in ("shop/2026-03/camera-2", "street"):
        for number in range(size):
            write_image(root, f"{folder}/{number}.jpg", CLASSES[number % 3])
    return root


def start(data, out, **arguments):
    return d3.Run.start(data, out=out, **QUICK | arguments)


def colour_of(path):
    mean = np.asarray(Image.open(path)).mean(axis=(0, 1))
    return min(COLOURS, key=lambda name: np.abs(mean - COLOURS[name]).sum())


def true_labels(data, picks):
    return {pick.path: colour_of(data / pick.path) for pick in picks}


def stored(run):
    return {label.path: label.label for label in run.labels}


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_labels(path, labels):
    return write_csv(path, [{"path": name, "label": label} for name, label in labels.items()])


def fill_in(run, labels):
    """The open round's `picks.csv`, with these labels in its first rows."""
    path = run.folder / f"round-{run.round}/picks.csv"
    rows = read_csv(path)
    for row, label in zip(rows, labels, strict=False):
        row["label"] = label
    return write_csv(path, rows)
