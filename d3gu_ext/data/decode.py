"""From an image file to the RGB pixels that a person would see."""

import hashlib
import io
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

Result = TypeVar("Result")

# In seconds. On files that take less, threads fight over Python's lock, and are up to six times slower than one.
_QUICK, _SLACK = 0.0004, 0.2
MOST_PIXELS = 300_000_000
_READ_AHEAD = bytes(16)  # libjpeg looks this far past the last pixel, unless it meets the end marker

pillow_heif.register_heif_opener()
# Pillow's own limits turn away the photographs of 200-megapixel phones, and the history that Photoshop leaves in a PNG.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
# malloc gives blocks of this size back at once. Of Pillow's usual ones, each thread would keep hundreds of megabytes.
Image.core.set_block_size(2**26)


class _PixelBudget:
    """All threads together hold no more pixels than the largest image may have, however many cores there are."""

    def __init__(self) -> None:
        self._free, self._changed = MOST_PIXELS, threading.Condition()

    @contextmanager
    def taken(self, pixels: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: pixels <= self._free)
            self._free -= pixels
        try:
            yield
        finally:
            with self._changed:
                self._free += pixels
                self._changed.notify_all()


_budget = _PixelBudget()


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
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types
        return getattr(error, "strerror", None) or " ".join(str(error).split()) or "damaged"
    return None


def is_unended_jpeg(path: Path) -> bool:
    """Whether it is a JPEG that Pillow cannot read unaided."""
    with suppress(Exception), Image.open(path, formats=["JPEG"]) as image:  # `fault` says what else is wrong
        try:
            image.draft(None, (1, 1))
            image.load()
        except OSError:
            return True
    return False


def as_seen(path: Path, shrink: Callable[[Image.Image], Image.Image], least_side: int | None = None) -> Image.Image:
    """The new image that `shrink` makes of this one: upright, on white and in sRGB. Of an animation, the first frame.

    With `least_side`, a JPEG is read at a lower resolution, for a fraction of the cost.
    """
    with Image.open(path) as image:
        if image.format == "EPS":  # a program, which Pillow would hand to Ghostscript
            raise UnidentifiedImageError(path)
        if (pixels := image.width * image.height) > MOST_PIXELS:
            raise Image.DecompressionBombError(path)
        if isinstance(image, JpegImageFile):
            if least_side:
                image.draft(None, (least_side, least_side))
            _pad(image)
        with _budget.taken(pixels), closing(image):  # which frees the pixels before the next thread has its turn
            image.load()
            _turn_upright(image)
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
    """`read` of every path, in order. Once that proves slow, threads work on the next batch during this one's use."""
    results = _read_in_order(read, paths, ahead=size)
    while batch := list(islice(results, size)):
        yield batch


def _read_in_order(read: Callable[[Path], Result], paths: Sequence[Path], ahead: int) -> Iterator[Result]:
    done, slack = 0, _SLACK
    while done < len(paths) and slack > 0:
        start = time.perf_counter()
        result = read(paths[done])
        done, slack = done + 1, min(_SLACK, slack + _QUICK - (time.perf_counter() - start))
        yield result
    threads = ThreadPoolExecutor()
    try:
        pending = deque(threads.submit(read, path) for path in paths[done : done + ahead])
        for path in paths[done + ahead :]:
            pending.append(threads.submit(read, path))
            yield pending.popleft().result()
        yield from (each.result() for each in pending)
    finally:
        threads.shutdown(cancel_futures=True)  # an error or Ctrl-C must not wait for a whole batch of large files


def _pad(jpeg: JpegImageFile) -> None:
    """Lets it do without its end marker. Supplying that would also pass half a file, with grey for the rest."""
    blocks = chain(iter(partial(jpeg.fp.read, 2**16), b""), [_READ_AHEAD])  # type: ignore[union-attr]
    jpeg.load_read = lambda read_bytes: next(blocks, b"")  # type: ignore[method-assign]


def _turn_upright(image: Image.Image) -> None:
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except MemoryError:
        raise
    except Exception:  # it turns the pixels first, and then fails to write back some cameras' tags
        pass


def _in_srgb(image: Image.Image, shrink: Callable[[Image.Image], Image.Image]) -> Image.Image:
    """A colour profile is slow to apply, so it waits until the image is small."""
    mode = {"CMYK": "CMYK", "L": "L", "LA": "L", "I;16": "L", "I;16B": "L"}.get(image.mode, "RGB")
    profile = image.info.get("icc_profile")
    transform = _to_srgb(profile, mode) if profile else None
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white
        image = _in_8_bits(image)
    if image.has_transparency_data:
        image = _on_white(image if image.mode == "RGBA" else image.convert("RGBA"))
    mode = mode if transform else "RGB"
    small = shrink(image if image.mode == mode else image.convert(mode))
    return transform.apply(small) if transform else small


def _in_8_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    grey = (values >> 8).clip(0, 255).astype(np.uint8)
    grey[values == image.info.get("transparency", -1)] = 255
    return Image.fromarray(grey)


def _on_white(image: Image.Image) -> Image.Image:
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return white


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged or does not fit the pixels, which viewers ignore too."""
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
