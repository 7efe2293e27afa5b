"""From an image file to the RGB pixels that a person would see."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

Result = TypeVar("Result")


def decode(path: Path, size: int) -> np.ndarray:
    """Bytes [size, size, 3], resized bicubically without keeping the aspect ratio, as in the paper."""
    with Image.open(path) as image:
        return np.asarray(upright_rgb(image).resize((size, size), Image.Resampling.BICUBIC))


def fault(path: Path) -> str | None:
    """Why `decode` would fail on this file, or None."""
    try:
        with Image.open(path) as image:
            image.draft(None, (1, 1))  # a JPEG is then read to its end at a fraction of the cost
            upright_rgb(image)
    except UnidentifiedImageError:
        return "not an image" if path.stat().st_size else "empty file"
    except Exception as error:  # Pillow's decoders raise many types
        return getattr(error, "strerror", None) or str(error)
    return None


def content_hash(path: Path) -> bytes | None:
    """The SHA-256 of the file, or None if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None


def in_batches(read: Callable[[Path], Result], paths: Sequence[Path], size: int) -> Iterator[list[Result]]:
    """`read` of every path, in order. Threads work on the next batch while the caller uses this one."""
    with ThreadPoolExecutor() as threads:
        pending = threads.map(read, paths[:size])
        for end in range(size, len(paths) + size, size):
            batch = list(pending)
            pending = threads.map(read, paths[end : end + size])
            yield batch


def upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
