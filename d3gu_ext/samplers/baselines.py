"""Samplers to compare with."""

from d3gu_ext.samplers.contract import Pool, Selection, highest


def random(pool: Pool, budget: int) -> Selection:
    """Uniform, without replacement."""
    return highest(pool.shuffled_rows() / len(pool.features), budget)
