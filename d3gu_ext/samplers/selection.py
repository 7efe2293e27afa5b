"""`select`: from the caller's arguments to a pool, and on to a sampler."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from d3gu_ext.ops.arguments import as_supported, check_not_negative, checked_count, checked_pool, checked_rows
from d3gu_ext.ops.neighbours import MOST_NEIGHBOURS
from d3gu_ext.ops.numerics import make_generator, relative_weights
from d3gu_ext.ops.streaming import placed, stand_in
from d3gu_ext.samplers import diana
from d3gu_ext.samplers.arguments import checked_backbone_features, checked_labelled, kind_of
from d3gu_ext.samplers.contract import Labelled, Model, Pool, Sampler, Selection
from d3gu_ext.samplers.methods import METHODS, methods_with


class SamplerError(ValueError):
    """A sampler of the caller's own broke the contract."""


@torch.no_grad()
def select(
    features: Tensor,
    budget: int,
    *,
    method: str | Sampler = "gu-kmeans",
    classifier: nn.Module | None = None,
    discriminator: nn.Module | None = None,
    loss: str | None = None,
    source_side: str | None = None,
    labelled: Tensor | Labelled | None = None,
    source: Labelled | None = None,
    backbone_features: Tensor | None = None,
    weights: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 4.0,
    seed: int = 0,
    n_init: int = 1,
    subsample: int | None = None,
    temperature: float = 1.0,
    neighbours: int = 10,
    free_prototypes: int = 0,
    tau: float = 0.95,
    top_k: int | None = None,
    set_size: int = 0,
    device: torch.device | str | None = None,
) -> Selection:
    """The `budget` different rows of `features` [N, D] that are most worth labelling.

    `method` is a name in `SAMPLERS`, or a function from a `Pool` and the budget to a `Selection`. The heads, `loss`,
    `source_side` and `alpha` are as for `gradient_utility`. `labelled` [L, D] holds the features of the target's
    rows that have labels already. The same seed, input and hardware give the same picks.

    For gu-kmeans, a larger `beta` favours high scores over variety. Methods that cluster keep the best of `n_init`
    starts, and cluster only `subsample` random rows if that is given. `temperature` is for clue, `neighbours` for las,
    and `free_prototypes` for lamda. `weights` [N] say how much each row matters to kmeans, clue and gu-kmeans, and
    multiply the method's own.

    DiaNA needs the classes too, so `labelled` and `source` are each a `Labelled`; with no `source` it is source-free.
    It compares the `top_k` largest of the `backbone_features` [N, F], or else of `features`, and calls a row confident
    above `tau`. After any method, a `set_size` asks for that many other rows of each of its categories, as `.sets`.

    Given a `device`, the work is done there, and the heads, the other tensors and the results are on it. Features in
    host memory or a mapped file that are too large to be copied stream through it, if the method allows that.
    """
    if not callable(method) and method not in METHODS:
        raise ValueError(f"method must be a function or one of {', '.join(METHODS)}, got {method!r}")
    if weights is not None and not callable(method) and "weights" not in METHODS[method].options:
        raise ValueError(f"weights are for {', '.join(methods_with('weights'))}, but the method is {method}")
    rows, budget = checked_pool("features", features), checked_count("budget", budget)
    features = stand_in(rows, device)
    if budget > len(features):
        raise ValueError(f"budget must be at most the size of the pool ({len(features)} rows), got {budget}")
    if backbone_features is not None:
        backbone_features = checked_backbone_features("backbone_features", backbone_features, features)
    target = None
    if isinstance(labelled, tuple):
        target = checked_labelled("labelled", labelled, features, backbone_features)
        labelled = target.features
    labelled = features[:0] if labelled is None else checked_rows("labelled", labelled, beside=("features", features))
    check_not_negative("beta", beta)
    if not temperature > 0:
        raise ValueError(f"temperature must be above zero, got {temperature}")
    if not 0 <= tau <= 1:
        raise ValueError(f"tau must lie between 0 and 1, got {tau}")
    set_size = checked_count("set_size", set_size, least=0)
    width = (features if backbone_features is None else backbone_features).shape[1]
    may_stream = not callable(method) and METHODS[method].streams and not set_size
    pool = Pool(
        placed(rows, features.device) if may_stream else as_supported(rows.to(features.device)),
        labelled.to(features.dtype),
        Model(classifier, discriminator, loss, alpha, source_side),
        make_generator(seed, features.device),
        beta=beta,
        n_init=checked_count("n_init", n_init),
        subsample=None if subsample is None else checked_count("subsample", subsample, least=budget),
        temperature=temperature,
        neighbours=checked_count("neighbours", neighbours, most=MOST_NEIGHBOURS),
        free_prototypes=checked_count("free_prototypes", free_prototypes, least=0),
        backbone_features=backbone_features,
        target=target,
        source=None if source is None else checked_labelled("source", source, features, backbone_features),
        tau=tau,
        top_k=None if top_k is None else checked_count("top_k", top_k, most=width),
        weights=None if weights is None else relative_weights(weights, features)[0],
    )
    if callable(method):
        selection = _checked(method(pool, budget), len(features), budget)
    else:
        selection = METHODS[method].sampler(pool, budget)
    if not set_size:
        return selection
    division = selection.division or diana.divide(pool)
    return replace(selection, division=division, sets=diana.training_sets(pool, division, selection.indices, set_size))


def _checked(selection: Selection, rows: int, budget: int) -> Selection:
    if not isinstance(selection, Selection):
        raise SamplerError(f"a sampler must return a Selection, got {type(selection).__name__}")
    indices = selection.indices
    if not isinstance(indices, Tensor) or indices.dtype != torch.int64 or indices.shape != (budget,):
        got = kind_of(indices)
        raise SamplerError(f"a sampler's indices must be an int64 tensor of shape [budget={budget}], got {got}")
    if len(indices.unique()) < budget or indices.min() < 0 or indices.max() >= rows:
        raise SamplerError(f"a sampler's indices must all differ and lie in 0..{rows - 1}")
    return selection
