"""`select`, and the table of methods."""

from torch import Tensor, nn

from d3gu_ext.ops.arguments import check_not_negative, checked_count, checked_rows
from d3gu_ext.ops.numerics import make_generator
from d3gu_ext.samplers import baselines, gu_kmeans
from d3gu_ext.samplers.contract import Model, Pool, Sampler, Selection

SAMPLERS: dict[str, Sampler] = {
    "gu-kmeans": gu_kmeans.gu_kmeans,
    "gu": gu_kmeans.gu,
    "gu-cls": gu_kmeans.gu_cls,
    "kmeans": gu_kmeans.kmeans,
    "random": baselines.random,
}


def select(
    features: Tensor,
    budget: int,
    *,
    method: str | Sampler = "gu-kmeans",
    classifier: nn.Module | None = None,
    discriminator: nn.Module | None = None,
    loss: str | None = None,
    source_side: str | None = None,
    labelled: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 4.0,
    seed: int = 0,
    n_init: int = 1,
    subsample: int | None = None,
    temperature: float = 1.0,
    neighbours: int = 10,
    free_prototypes: int = 0,
) -> Selection:
    """The `budget` different rows of `features` [N, D] that are most worth labelling.

    The heads, `loss`, `source_side` and `alpha` are as for `gradient_utility`. A larger `beta` favours high scores over
    variety. Methods that cluster keep the best of `n_init` starts, and cluster only `subsample` random rows if that is
    given. The same seed, input and hardware give the same picks.
    """
    if not callable(method) and method not in SAMPLERS:
        raise ValueError(f"method must be one of {', '.join(SAMPLERS)}, got {method!r}")
    features, budget = checked_rows("features", features), checked_count("budget", budget)
    if budget > len(features):
        raise ValueError(f"budget must be at most the size of the pool ({len(features)} rows), got {budget}")
    check_not_negative("beta", beta)
    n_init = checked_count("n_init", n_init)
    subsample = None if subsample is None else checked_count("subsample", subsample, least=budget)
    model = Model(classifier, discriminator, loss, alpha, source_side)
    labelled = features[:0] if labelled is None else checked_rows("labelled", labelled, beside=("features", features))
    settings = beta, n_init, subsample, temperature, neighbours, free_prototypes
    pool = Pool(features, labelled.to(features.dtype), model, *settings, make_generator(seed, features.device))
    return (method if callable(method) else SAMPLERS[method])(pool, budget)
