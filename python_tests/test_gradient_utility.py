import copy
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import d3gu_ext as d3
from d3gu_ext.bench.pools import Shape, make_pool
from d3gu_ext.ops import gradient_utility
from d3gu_ext.ops.fused_heads import FusedHeads


def mlp(*widths):
    steps = [step for pair in pairwise(widths) for step in (nn.Linear(*pair), nn.ReLU(), nn.Dropout())]
    return nn.Sequential(*steps[:-2])


def by_autograd(features, classifier, discriminator, loss, alpha=1.0):
    """The definition, in float64 and with none of the package's code."""
    z = features.cpu().double().requires_grad_()
    logits, d = (copy.deepcopy(head).cpu().double().eval()(z) for head in (classifier, discriminator))
    (g_cls,) = torch.autograd.grad(-F.cross_entropy(logits, logits.argmax(1), reduction="sum"), z)
    as_source = d.log_softmax(1)[:, 0]
    if loss == "decomposed":
        as_source = d[:, :2].log_softmax(1)[:, 0] + alpha * torch.cat([d[:, :1], d[:, 2:]], 1).log_softmax(1)[:, 0]
    (g_da,) = torch.autograd.grad(as_source.sum(), z)
    return g_cls, g_da, logits.argmax(1)


def assert_matches_autograd(form, features, classifier, discriminator, loss, alpha=1.0):
    g_cls, g_da, label = by_autograd(features, classifier, discriminator, loss, alpha)
    arguments = form(features), form(classifier), form(discriminator)
    utility = d3.gradient_utility(*arguments, loss=loss, alpha=alpha)
    got_cls, got_da = d3.feature_gradients(*arguments, loss=loss, alpha=alpha)
    norm, cosine = g_cls.norm(dim=1), F.cosine_similarity(g_cls, g_da, eps=1e-100)

    assert torch.equal(utility.pseudo_label.cpu(), label)
    pairs = [(utility.score, norm * (1 + cosine)), (utility.cls_norm, norm), (got_cls, g_cls), (got_da, g_da)]
    for got, exact in [*pairs, (utility.cosine + 1, cosine + 1)]:
        error = (got.cpu() - exact).abs().view(len(exact), -1).amax(1)
        assert error.quantile(0.999) <= (2e-3 if form.fp16 else 1e-4) * exact.abs().max()


@pytest.mark.parametrize(("loss", "outputs"), [("binary", 2), ("all-way", 4), ("decomposed", 5)])
def test_each_domain_loss(form, loss, outputs):
    assert_matches_autograd(form, torch.randn(150, 24), nn.Linear(24, 7), mlp(24, 40, 40, outputs), loss, alpha=0.3)


@pytest.mark.parametrize(
    ("rows", "classes", "widths"),
    [
        (1, 2, (3, 3)),
        (129, 65, (65, 63, 3)),
        (127, 300, (20, 257, 70)),
        (60, 5, (300, 16, 4)),
        (140, 4, (10, *[30] * 8, 3)),
    ],
)
def test_any_shape_and_depth(form, rows, classes, widths):
    classifier = nn.Linear(widths[0], classes, bias=False)
    assert_matches_autograd(form, torch.randn(rows, widths[0]), classifier, mlp(*widths), "decomposed")


def test_a_pool_like_a_real_one_meets_the_stated_bound(form):
    pool = make_pool(Shape(rows=1200, dim=128, classes=31, targets=2, hidden=256, budget=30, alpha=1.0, noise=1.3))
    assert_matches_autograd(form, pool.features, pool.classifier, pool.discriminator, "decomposed")


@pytest.mark.parametrize(("widths", "passes"), [((40, 64, 64, 2), [False, True, True]), ((40, 2), [False, True])])
def test_a_large_pool_is_scored_again_only_if_plain_fp16_misses_the_bound(form, monkeypatch, widths, passes):
    """ReLUs are what fp16 gets wrong, so a discriminator with none needs only the quick pass and the sample."""
    monkeypatch.setattr(gradient_utility, "ALWAYS_PRECISE", 100)
    monkeypatch.setattr(gradient_utility, "_SAMPLE", 500)
    seen, utility = [], FusedHeads.utility
    monkeypatch.setattr(FusedHeads, "utility", lambda self, rows: seen.append(self.precise) or utility(self, rows))
    assert_matches_autograd(form, torch.randn(1000, 40), nn.Linear(40, 10), mlp(*widths), "binary")
    assert seen == (passes if form.fp16 else [])


def test_chunks_join_up(form, monkeypatch):
    monkeypatch.setattr("d3gu_ext.ops.layers._SCRATCH_BYTES", 300 * 21 * 64)
    assert_matches_autograd(form, torch.randn(700, 6), nn.Linear(6, 3), mlp(6, 20, 2), "binary")


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e8, 0), (1, 300)])
def test_features_of_any_scale_and_offset(form, scale, offset):
    classifier, discriminator = nn.Linear(16, 5), mlp(16, 30, 30, 2)
    for layer in (classifier, discriminator[0]):
        layer.weight.data /= scale
        layer.bias.data -= offset * layer.weight.data.sum(1)
    assert_matches_autograd(form, torch.randn(130, 16) * scale + offset, classifier, discriminator, "binary")


def test_an_outlier_leaves_the_other_rows_alone(form):
    features, heads = form(torch.randn(200, 16)), (form(nn.Linear(16, 5)), form(mlp(16, 30, 2)))
    before = d3.gradient_utility(features, *heads, loss="binary").score
    features[1] = 1e12
    after = d3.gradient_utility(features, *heads, loss="binary").score
    assert_close(after[2:], before[2:])
    assert after[1].isfinite()


def test_fp16_features(form):
    assert_matches_autograd(form, torch.randn(130, 17).half(), nn.Linear(17, 5), mlp(17, 30, 2), "binary")


def test_float64_stays_float64(form):
    features, heads = torch.randn(50, 9).double(), (nn.Linear(9, 4), mlp(9, 12, 12, 4))
    got = d3.feature_gradients(form(features), *map(form, heads), loss="decomposed")
    assert_close(
        [gradient.cpu() for gradient in got], by_autograd(features, *heads, "decomposed")[:2], rtol=0, atol=1e-13
    )


def test_nearly_tied_logits_get_the_label_that_float64_gives(form):
    classifier = nn.Linear(32, 6, bias=False)
    classifier.weight.data[1::2] = classifier.weight.data[::2] * (1 + 2e-7 * torch.randn(3, 32))
    assert_matches_autograd(form, torch.randn(200, 32), classifier, mlp(32, 20, 2), "binary")


def test_a_confident_row_keeps_its_tiny_gradient_and_its_angle(form):
    """With logits (z, −z) for both heads, both gradients are 2 / (1 + exp(2z)) and point the same way."""
    head = nn.Linear(1, 2, bias=False)
    head.weight.data = torch.tensor([[1.0], [-1.0]])
    z = torch.tensor([[1.0], [15.0], [30.0]])
    utility = d3.gradient_utility(form(z), form(head), form(head), loss="binary")
    assert_close(utility.score.cpu(), 4 * torch.sigmoid(-2 * z[:, 0]), rtol=0.02, atol=0)
    assert utility.cosine.tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("cause", ["dead", "saturated", "no weights"])
def test_without_a_domain_gradient_the_score_is_the_class_gradient(form, cause):
    discriminator = mlp(8, 10, 3)
    match cause:
        case "dead":
            discriminator[0].bias.data.fill_(-1e9)
        case "saturated":
            discriminator[-1].bias.data[0] = 1e4
        case "no weights":
            discriminator[0].weight.data.zero_()
    utility = d3.gradient_utility(
        form(torch.randn(20, 8)), form(nn.Linear(8, 3)), form(discriminator), loss="decomposed"
    )
    assert (utility.cosine == 0).all() and (utility.score > 0).all()
    assert torch.equal(utility.score, utility.cls_norm)


def test_a_saturated_classifier_scores_zero(form):
    classifier = nn.Linear(8, 3)
    classifier.bias.data[1] = 1e4
    utility = d3.gradient_utility(form(torch.randn(20, 8)), form(classifier), form(mlp(8, 10, 2)), loss="binary")
    assert (utility.score == 0).all() and (utility.cosine == 0).all()


def test_no_rows(form):
    arguments = form(torch.empty(0, 8)), form(nn.Linear(8, 3)), form(mlp(8, 10, 2))
    assert d3.gradient_utility(*arguments, loss="binary").score.shape == (0,)
    assert d3.feature_gradients(*arguments, loss="binary")[1].shape == (0, 8)


class Wrapped(nn.Module):
    """An addition is no plain step, so it is scored by autograd."""

    def __init__(self, inner, reversal=None):
        super().__init__()
        self.inner, self.reversal = inner, reversal

    def forward(self, z):
        return self.inner(z if self.reversal is None else d3.nn.reverse_gradient(z, self.reversal)) + 0


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_any_module_is_scored_in_eval_mode_and_left_as_it_was(mode):
    classifier = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(12, 9), nn.Tanh(), nn.Linear(9, 4))
    discriminator = nn.Sequential(nn.Linear(12, 20), nn.BatchNorm1d(20), nn.GELU(), nn.Dropout(), nn.Linear(20, 4))
    discriminator[2].eval()
    features = torch.randn(300, 12)
    before = copy.deepcopy((features, discriminator.state_dict()))
    expected = by_autograd(features, nn.Sequential(nn.ReLU(), classifier[1:]), discriminator, "decomposed")
    with mode():
        got = d3.feature_gradients(features.clone(), classifier, discriminator, loss="decomposed")
    assert_close([gradient.double() for gradient in got], expected[:2], rtol=0, atol=1e-6)
    assert_close((features, discriminator.state_dict()), before, rtol=0, atol=0)
    assert [part.training for part in discriminator] == [True, True, False, True, True]
    assert all(parameter.grad is None for parameter in discriminator.parameters())


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("reversal", [None, 1.0, 0.3])
def test_a_hidden_gradient_reversal_is_undone(reversal, offset):
    features, classifier, plain = torch.randn(200, 10) + offset, nn.Linear(10, 4), mlp(10, 30, 30, 2)
    plain[0].bias.data -= offset * plain[0].weight.data.sum(1)
    got = d3.feature_gradients(features, classifier, Wrapped(plain, reversal), loss="binary")
    assert_close(got[1].double(), by_autograd(features, classifier, plain, "binary")[1], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("norm", [nn.utils.parametrizations.spectral_norm, nn.utils.spectral_norm])
def test_a_spectral_norm_takes_no_step(norm):
    features, classifier = torch.randn(40, 10), nn.Linear(10, 4)
    discriminator = nn.Sequential(norm(nn.Linear(10, 30)), nn.ReLU(), norm(nn.Linear(30, 2)))
    discriminator(features)
    for parameter in discriminator.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    before = copy.deepcopy(discriminator.state_dict())
    got = d3.feature_gradients(features, classifier, discriminator, loss="binary")[1]
    assert_close(discriminator.state_dict(), before, rtol=0, atol=0)
    as_source = discriminator.eval()(features.requires_grad_()).log_softmax(1)[:, 0]
    assert_close(got, torch.autograd.grad(as_source.sum(), features)[0])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("wrap", [nn.DataParallel, torch.jit.script])
def test_wrapped_heads(wrap):
    device = "cuda" if torch.cuda.is_available() else "cpu"  # where DataParallel would move them
    features, heads = torch.randn(40, 10, device=device), (nn.Linear(10, 4).to(device), mlp(10, 30, 2).to(device))
    got = d3.feature_gradients(features, *map(wrap, heads), loss="binary")[1]
    assert_close(got.cpu().double(), by_autograd(features, *heads, "binary")[1], rtol=0, atol=2e-4)


def test_a_hook_is_honoured():
    features, classifier, discriminator = torch.randn(40, 10), nn.Linear(10, 4), mlp(10, 30, 2)
    classifier.register_forward_hook(lambda module, inputs, logits: 5 * logits)
    got = d3.feature_gradients(features, classifier, discriminator, loss="binary")
    assert_close(got[0].double(), by_autograd(features, classifier, discriminator, "binary")[0], rtol=0, atol=1e-5)


@pytest.mark.parametrize("wrap", [lambda head: head, Wrapped])
@pytest.mark.parametrize(("side", "source_label"), [("high", 1.0), ("low", 0.0)])
def test_a_discriminator_with_one_output(wrap, side, source_label):
    z, discriminator = torch.randn(30, 6, requires_grad=True), mlp(6, 12, 1).eval()
    loss = F.binary_cross_entropy_with_logits(discriminator(z), torch.full((30, 1), source_label), reduction="sum")
    _, g_da = d3.feature_gradients(z, nn.Linear(6, 3), wrap(discriminator), loss="binary", source_side=side)
    assert_close(g_da, -torch.autograd.grad(loss, z)[0])


def test_our_discriminator_knows_its_loss():
    features, classifier, ours = torch.randn(30, 6), nn.Linear(6, 3), d3.nn.Discriminator(6, 2, "all-way", hidden=16)
    expected = by_autograd(features, classifier, ours, "all-way")[1]
    assert_close(d3.feature_gradients(features, classifier, ours)[1].double(), expected, rtol=0, atol=1e-6)


def broken(module):
    module.weight.data[0, 0] = torch.nan
    return module


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": None}, "loss must be the one that the discriminator was trained with"),
        ({"discriminator": d3.nn.Discriminator(6, 2, hidden=4)}, "was built for 'decomposed'"),
        ({"discriminator": None}, "needs a discriminator"),
        ({"discriminator": mlp(6, 4, 3)}, "binary loss needs a discriminator with 2 outputs, got 3"),
        ({"loss": "decomposed"}, "at least 3 outputs, got 2"),
        ({"discriminator": mlp(6, 4, 1)}, "needs source_side"),
        ({"source_side": "1"}, "needs source_side"),
        ({"discriminator": mlp(6, 4, 3), "loss": "all-way", "source_side": "low"}, "only for the binary loss"),
        ({"discriminator": mlp(7, 4, 2)}, "layer 1 of the discriminator takes 7 features, but gets 6"),
        ({"classifier": Wrapped(nn.Linear(7, 3))}, r"classifier fails on features of shape \[\d+, 6\]"),
        ({"classifier": broken(nn.Linear(6, 3))}, "classifier's parameters must be finite"),
        ({"classifier": nn.Linear(6, 1)}, "at least 2 classes"),
        ({"classifier": nn.Sequential(nn.Linear(6, 3), nn.Sigmoid())}, "must return logits"),
        ({"discriminator": Wrapped(mlp(6, 40, 2), 0.0)}, "no gradient passes"),
        ({"alpha": -1.0}, "alpha must be finite and not negative"),
    ],
)
def test_bad_heads_are_named(changes, message):
    arguments = {"classifier": nn.Linear(6, 3), "discriminator": mlp(6, 4, 2), "loss": "binary"} | changes
    with pytest.raises(ValueError, match=message):
        d3.gradient_utility(torch.randn(10, 6), **arguments)
