"""Dividing the pool by confidence and consistency."""

import torch
from torch import Tensor

from d3gu_ext.ops.arguments import check_classes
from d3gu_ext.ops.numerics import widest_dtype
from d3gu_ext.samplers.contract import CATEGORIES, Division, Labelled, Pool
from d3gu_ext.samplers.diana.mixture import fit_mixture
from d3gu_ext.samplers.diana.similarity import Centroids
from d3gu_ext.samplers.heads.outputs import logit_chunks

_STAND_IN_THRESHOLDS = [*(percent / 100 for percent in range(95, 0, -10)), 0.0]


def divide(pool: Pool) -> Division:
    """Each row's similarity label, and its odds of each category under a mixture fitted to the informativeness.

    That is −ln p of a labelled row's class, and of another row's similarity label. With no source, and until the
    target's labels cover every class, the most confident rows of the pool stand in for the labelled ones.
    """
    classifier = pool.model.classifier
    classes = next(logit_chunks("classifier", classifier, pool.features[:1]))[1].shape[1]
    check_classes(classes)
    backbone_features = pool.features if pool.backbone_features is None else pool.backbone_features
    top_k = pool.top_k or _usual_top_k(backbone_features.shape[1])

    labelled, labels, labelled_backbone = _labelled_rows(pool, classes)
    stand_ins = not len(labels) or (pool.source is None and len(labels.unique()) < classes)
    if stand_ins:
        centroids = _stand_in_centroids(pool, backbone_features, classes, top_k)
        labelled, labels = labelled[:0], labels[:0]
    else:
        centroids = Centroids(labelled_backbone, labels, classes, top_k, weights=None)

    judged = [_judge(logits, labels[rows]) for rows, logits in logit_chunks("classifier", classifier, labelled)]
    for rows, logits in logit_chunks("classifier", classifier, pool.features):
        judged.append(_judge(logits, centroids.most_similar(backbone_features[rows], logits)))
    predicted, confidence, similar, losses = map(torch.cat, zip(*judged, strict=True))

    losses = losses.to(widest_dtype(losses.device))
    least, most = losses.aminmax()
    informativeness = (losses - least) / (most - least).where(most > least, 1)
    confident = confidence > pool.tau
    members = (
        categories(confident, predicted == similar) == torch.arange(len(CATEGORIES), device=losses.device)[:, None]
    )
    mixture = fit_mixture(informativeness, members, len(labels))

    own = slice(len(labels), None)
    log_odds = _log_odds(mixture.log_joint(informativeness[own]))
    return Division(
        predicted[own],
        confidence[own],
        confident[own],
        similar[own],
        informativeness[own],
        log_odds,
        classes,
        stand_ins,
    )


def categories(confident: Tensor, consistent: Tensor) -> Tensor:
    """Each row's place in `CATEGORIES`."""
    return torch.where(consistent, 1 - confident.long(), 2 + confident.long())


def _usual_top_k(width: int) -> int:
    """The authors' for ResNet-50's 2,048 features and ResNet-34's 512, and ours for DINOv2-small's 384."""
    return 64 if width >= 2048 else 32 if width >= 512 else min(16, (width + 1) // 2)


def _labelled_rows(pool: Pool, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """The features, labels and backbone features of the source's rows and the target's together."""
    if len(pool.labelled) and pool.target is None:
        raise ValueError("DiaNA needs the classes of the labelled rows: pass labelled=Labelled(features, labels)")
    nothing = Labelled(pool.features[:0], pool.features.new_empty(0, dtype=torch.int64))
    parts = [part for part in (pool.source, pool.target) if part is not None] or [nothing]
    features, labels = torch.cat([part.features for part in parts]), torch.cat([part.labels for part in parts])
    if len(labels) and (largest := int(labels.max())) >= classes:
        raise ValueError(f"labels must lie in 0..{classes - 1} for the classifier's {classes} classes, got {largest}")
    backbone_features = [part.backbone_features for part in parts if part.backbone_features is not None]
    if pool.backbone_features is not None and sum(map(len, backbone_features)) < len(labels):
        raise ValueError("the pool has backbone_features, so DiaNA needs those of source and labelled too")
    return features, labels, torch.cat(backbone_features) if backbone_features else features


def _stand_in_centroids(pool: Pool, backbone_features: Tensor, classes: int, top_k: int) -> Centroids:
    """Of the rows whose confidence reaches the highest threshold at which they are predicted to cover every class."""
    chunks = logit_chunks("classifier", pool.model.classifier, pool.features)
    confidence, predicted = map(torch.cat, zip(*(logits.softmax(1).max(1) for _, logits in chunks), strict=True))
    least_sure_class = float(confidence.new_zeros(classes).scatter_reduce_(0, predicted, confidence, "amax").min())
    threshold = next(threshold for threshold in _STAND_IN_THRESHOLDS if threshold <= least_sure_class)
    return Centroids(backbone_features, predicted, classes, top_k, weights=(confidence >= threshold).float())


def _judge(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The predicted class, its probability, `labels`, and −ln p of those."""
    log_p = logits.log_softmax(1)
    best, predicted = log_p.max(1)
    return predicted, best.exp(), labels, -log_p.gather(1, labels[:, None])[:, 0]


def _log_odds(log_joint: Tensor) -> Tensor:
    """Of each component against the rest. Posteriors would round to 1 and tie on just the rows that matter."""
    itself = torch.eye(len(log_joint), dtype=torch.bool, device=log_joint.device)[:, :, None]
    rest = log_joint.where(~itself, -torch.inf).logsumexp(1)
    return (log_joint - rest).where(log_joint > -torch.inf, -torch.inf)
