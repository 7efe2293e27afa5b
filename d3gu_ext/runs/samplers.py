"""From the setting `sampler` to a function."""

import hashlib
import inspect
import marshal
import sys
from importlib import import_module
from pathlib import Path

from d3gu_ext.data.errors import InputError
from d3gu_ext.samplers import SAMPLERS, Sampler
from d3gu_ext.training.settings import Settings


def name_of(sampler: Sampler) -> str:
    return f"{sampler.__module__}:{getattr(sampler, '__qualname__', type(sampler).__name__)}"


def code_digest(sampler: Sampler) -> str:
    """Changes when the sampler's file is edited, or in a notebook, its function."""
    file = getattr(inspect.getmodule(sampler), "__file__", None)
    code = marshal.dumps(getattr(sampler, "__code__", None), 0)
    return hashlib.sha256(code + (Path(file).read_bytes() if file and Path(file).is_file() else b"")).hexdigest()[:6]


def find_sampler(settings: Settings) -> Sampler:
    """One of ours, if the model has what it needs, or the user's `module:function`."""
    name = settings.sampler
    if name == "aada" and settings.loss == "none":
        raise InputError("the sampler aada needs a discriminator, which a run with loss none does not have")
    if name == "sdm" and (settings.cosine_head or settings.objective == "mme"):
        raise InputError("the sampler sdm needs a linear classifier; cosine_head and the objective mme have none")
    if settings.pseudo_prototypes and name != "lamda":
        raise InputError(f"pseudo_prototypes come from the sampler lamda, but the sampler is {name}")
    if name in SAMPLERS:
        return SAMPLERS[name]
    module, _, function = name.partition(":")
    if not (module and function):
        raise InputError(f"sampler must be one of {', '.join(SAMPLERS)}, or module:function, got {name!r}")

    sys.path.append(str(Path.cwd()))  # where a user's file usually lies, and where an installed command does not look
    try:
        sampler = getattr(import_module(module.removesuffix(".py")), function)
    except (ImportError, AttributeError, SyntaxError, TypeError) as error:
        raise InputError(f"cannot load the sampler {name}: {error}") from error
    finally:
        sys.path.remove(str(Path.cwd()))
    if not callable(sampler):
        raise InputError(f"the sampler {name} must be a function of a pool and a budget")
    return sampler
