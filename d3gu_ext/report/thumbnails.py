"""Images that travel inside a page."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from PIL import Image

from d3gu_ext.data.decode import as_seen, in_batches

_THUMBNAIL_SIDE = 112
_MOST_THUMBNAILS = 100  # in a round

Item = TypeVar("Item")


def preview(path: Path, side: int = 768) -> str:
    """The image as a data URL: a JPEG that any browser shows, without the original's metadata."""

    def shrink(image: Image.Image) -> Image.Image:
        image.thumbnail((side, side))
        return image.copy()

    image = as_seen(path, shrink, least_side=2 * side)
    image.info.clear()
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=88)
    return data_url("image/jpeg", jpeg.getvalue())


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def some_of(picks: Sequence[Item]) -> list[Item]:
    """Those of a round's picks that its report shows: all, or evenly spaced ones."""
    shown = min(len(picks), _MOST_THUMBNAILS)
    return [picks[place * len(picks) // shown] for place in range(shown)]


def thumbnails(root: Path, names: Sequence[str]) -> dict[str, str]:
    """By name. An image that has gone or broken since it was cached is left out, as the run can do without it."""
    batches = in_batches(_thumbnail, [root / name for name in names], _MOST_THUMBNAILS)
    urls = [url for batch in batches for url in batch]
    return {name: url for name, url in zip(names, urls, strict=True) if url}


def _thumbnail(path: Path) -> str | None:
    try:
        return preview(path, _THUMBNAIL_SIDE)
    except Exception:  # Pillow's decoders raise many types
        return None
