"""How to go on from a stage that has diverged or run out of memory. This module loads no torch."""

import re

# A CUDA card has an error class of its own, with these words too. The CPU and MPS raise a plain RuntimeError.
_OUT_OF_MEMORY = re.compile("OutOfMemoryError|out of memory|can't allocate memory|not enough memory|bad_alloc")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(repr(error)))
