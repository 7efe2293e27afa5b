"""Templates, and the images that go into them."""

import base64
import io
from pathlib import Path

import jinja2
from PIL import Image

from d3gu_ext.data.decode import upright_rgb

_PREVIEW_SIZE = (768, 768)

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("d3gu_ext.labelling"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: object) -> bytes:
    return _TEMPLATES.get_template(template).render(values).encode(errors="backslashreplace")


def preview(path: Path) -> str:
    """The image as a data URL: a JPEG that any browser shows, without the original's metadata."""
    with Image.open(path) as original:
        image = upright_rgb(original)
    image.thumbnail(_PREVIEW_SIZE)
    image.info.clear()
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
