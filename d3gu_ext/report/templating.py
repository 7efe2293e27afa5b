"""Filling a package's templates so that names stay text."""

from collections.abc import Callable

import jinja2


def renderer(package: str) -> Callable[..., bytes]:
    """A function from the name of a file in the package's folder `templates`, and its values, to the filled file."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return lambda name, **values: templates.get_template(name).render(values).encode(errors="backslashreplace")
