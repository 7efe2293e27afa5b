"""From an image file to the RGB pixels that a person would see."""

import hashlib
import io
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError

Result = TypeVar("Result")

MOST_PIXELS = 300_000_000
_LARGE = 64_000_000  # pixels
_one_large_image = threading.Lock()  # a gigabyte for each thread would be too much

pillow_heif.register_heif_opener()
# Pillow's own limits turn away the photographs of 200-megapixel phones, and the history that Photoshop leaves in a PNG.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def decode(path: Path, size: int) -> np.ndarray:
    """Bytes [size, size, 3], resized bicubically without keeping the aspect ratio, as in the paper."""
    return np.asarray(as_seen(path, lambda image: image.resize((size, size), Image.Resampling.BICUBIC)))


def fault(path: Path) -> str | None:
    """Why `decode` would fail on this file, or None."""
    if path.exists() and not path.is_file():
        return "not a file"
    try:
        as_seen(path, lambda image: image.crop((0, 0, 1, 1)), least_side=1)
    except UnidentifiedImageError:
        return "not an image" if path.stat().st_size else "empty file"
    except Image.DecompressionBombError:
        return f"more than {MOST_PIXELS:,} pixels"
    except Exception as error:  # Pillow's decoders raise many types
        return getattr(error, "strerror", None) or " ".join(str(error).split())
    return None


def as_seen(path: Path, shrink: Callable[[Image.Image], Image.Image], least_side: int | None = None) -> Image.Image:
    """The new image that `shrink` makes of this one: upright, on white and in sRGB. Of an animation, the first frame.

    With `least_side`, a JPEG is read at a lower resolution, for a fraction of the cost.
    """
    with Image.open(path) as image:
        if image.format == "EPS":  # a program, which Pillow would hand to Ghostscript
            raise UnidentifiedImageError(path)
        if (pixels := image.width * image.height) > MOST_PIXELS:
            raise Image.DecompressionBombError(path)
        if least_side and image.format in ("JPEG", "MPO"):
            image.draft(None, (least_side, least_side))
        with _one_large_image if pixels > _LARGE else nullcontext():
            image.load()
            with suppress(Exception):  # it turns the pixels first, and then fails to write back some cameras' tags
                ImageOps.exif_transpose(image, in_place=True)
            return _in_srgb(image, shrink)


def content_hash(path: Path) -> bytes | None:
    """The SHA-256 of the file, or None if it cannot be read."""
    try:
        if not path.is_file():  # a pipe or a device may never end
            return None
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


def _in_srgb(image: Image.Image, shrink: Callable[[Image.Image], Image.Image]) -> Image.Image:
    """A colour profile is slow to apply, so it waits until the image is small."""
    mode = {"CMYK": "CMYK", "L": "L", "LA": "L", "I;16": "L", "I;16B": "L"}.get(image.mode, "RGB")
    profile = image.info.get("icc_profile")
    transform = _to_srgb(profile, mode) if profile else None
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white
        grey = np.asarray(image)
        grey = np.where(grey == image.info.get("transparency", -1), 255, grey >> 8)
        image = Image.fromarray(grey.clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = mode if transform else "RGB"
    small = shrink(image if image.mode == mode else image.convert(mode))
    return transform.apply(small) if transform else small


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged or does not fit the pixels, which viewers ignore too."""
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
