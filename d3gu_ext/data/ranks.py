"""The processes that torchrun starts. Without torchrun there is one, and this module loads no torch.

Every rank runs the same code on the same files. They share out the long work, and leave all writing to the first.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")

_PATIENCE = timedelta(days=7)  # the others may wait long for the first; one that dies is noticed at once
_group: ContextVar[Any] = ContextVar("group", default=None)  # None while this process works alone


def is_first() -> bool:
    return _from_torchrun("RANK") == 0


def local_rank() -> int:
    return _from_torchrun("LOCAL_RANK")


def rank() -> int:
    return group.rank() if (group := _group.get()) else 0


def count() -> int:
    return group.size() if (group := _group.get()) else 1


@contextmanager
def joined() -> Iterator[None]:
    """Work that all ranks do together. As a decorator, it marks a function that all must call alike."""
    with _in_group(_connect() if _from_torchrun("WORLD_SIZE") > 1 else None):
        yield


def alone() -> AbstractContextManager[None]:
    """Work that the other ranks neither share nor wait for."""
    return _in_group(None)


def exchange(collective: Callable[..., object], *arguments: object) -> None:
    """Calls one of `torch.distributed`'s collectives on our group."""
    try:
        collective(*arguments, group=_group.get())
    except RuntimeError as error:
        raise ConnectionError(f"rank {rank()} has lost another rank ({str(error).partition('. ')[0]})") from error


def gathered(value: Item) -> list[Item]:
    """Every rank's value, once all have come this far."""
    values = [value] * count()
    if count() > 1:
        import torch.distributed

        exchange(torch.distributed.all_gather_object, values, value)
    return values


def first_only(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The first rank calls `function` while the others wait, and all get its result or its error."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        result: Any = None
        gathered(None)  # a slower rank may still be reading what is about to change
        try:
            if rank() == 0:
                with alone():
                    result = function(*arguments, **keywords)
        except Exception as error:
            gathered((None, error))
            raise
        result, failure = gathered((result, None))[0]
        if failure:
            raise failure
        return result

    return call


@contextmanager
def held_by_first(acquire: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    """A lock that the first rank holds for all, until all are done."""
    with ExitStack() as stack:

        @first_only
        def enter() -> None:
            stack.enter_context(acquire())

        enter()
        yield
        gathered(None)


def shared_out(work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]) -> list[Result]:
    """The results of `work` for all `items`, in order. Each rank does a stretch of them."""
    start, end = (len(items) * place // count() for place in (rank(), rank() + 1))
    return [result for results in gathered(work(items[start:end])) for result in results]


def _from_torchrun(name: str) -> int:
    return int(os.environ[name]) if "TORCHELASTIC_RUN_ID" in os.environ else 0


@cache
def _connect() -> Any:
    """A group of our own, since the caller's may have another backend or little patience."""
    import torch.distributed as dist
    from torch import cuda

    backend = "cpu:gloo,cuda:nccl" if cuda.is_available() and dist.is_nccl_available() else "gloo"
    if not dist.is_initialized():
        dist.init_process_group(backend)
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
    # Gloo's threads end with the last reference to their group. One that outlives Python can abort the process.
    atexit.register(_connect.cache_clear)
    return dist.new_group(timeout=_PATIENCE, backend=backend)


@contextmanager
def _in_group(chosen: Any) -> Iterator[None]:
    token = _group.set(chosen)
    try:
        yield
    finally:
        _group.reset(token)
