"""The discriminators that DANN code really has, against autograd in float64 through the same layers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import d3gu_ext as d3
from d3gu_ext.samplers.heads.modules import plain_layers

DIM = 10


def norm(width, **options):
    """A BatchNorm as training leaves it."""
    layer = nn.BatchNorm1d(width, **options)
    for tensor in (*layer.parameters(), layer.running_mean):
        tensor.data.normal_()
    layer.running_var.uniform_(0.1, 3)
    return layer


BODIES = {
    "plain": lambda: [nn.Linear(DIM, 16), nn.ReLU(), nn.Dropout()],
    "norm before relu": lambda: [nn.Linear(DIM, 16, bias=False), norm(16), nn.ReLU(True)],
    "norm after relu": lambda: [nn.Linear(DIM, 16), nn.ReLU(), norm(16, affine=False, eps=0.1), nn.Dropout()],
    "norms everywhere": lambda: [norm(DIM), nn.Linear(DIM, 16), norm(16), nn.ReLU(), norm(16), norm(16)],
    "leaky": lambda: [nn.Linear(DIM, 16), norm(16), nn.LeakyReLU(0.2)],
}


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength, copy):
        ctx.strength = strength
        return copy(x)

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.strength * gradient, None, None


def by_hook(x, strength):
    x = x * 1.0
    x.register_hook(lambda gradient: -strength * gradient)
    return x


REVERSALS = {
    "view": lambda x, strength: Reverse.apply(x, strength, lambda x: x.view_as(x)),
    "clone": lambda x, strength: Reverse.apply(x, strength, torch.clone),
    "itself": lambda x, strength: Reverse.apply(x, strength, lambda x: x),
    "hook": by_hook,
}


class Adversary(nn.Module):
    """A `forward` of its own, with a reversal that grows stronger with every call."""

    def __init__(self, layers, reverse=REVERSALS["view"], end=lambda logits: logits, calls=3):
        super().__init__()
        self.layers, self.reverse, self.end, self.calls = layers, reverse, end, calls

    def forward(self, x):
        x = self.reverse(x.view(x.size(0), -1), self.calls / 10)
        self.calls += 1
        return self.end(self.layers(x))


def layers_of(body, outputs=2):
    return nn.Sequential(*BODIES[body](), nn.Linear(16, outputs))


def assert_scored_as(discriminator, layers, form=None, source_side=None):
    """`layers` give its logits, with no reversal."""
    features, classifier = torch.randn(200, DIM), nn.Linear(DIM, 4)
    z = features.double().requires_grad_()
    logits = copy.deepcopy(layers).double().eval()(z)
    label = torch.full((200,), int(source_side == "high"))
    if logits.shape[1] == 1:
        loss = F.binary_cross_entropy_with_logits(logits[:, 0], label.double(), reduction="sum")
    else:
        loss = F.cross_entropy(logits, label, reduction="sum")
    (exact,) = torch.autograd.grad(-loss, z)

    arguments = [form(each) if form else each for each in (features, classifier, discriminator)]
    _, got = d3.feature_gradients(*arguments, loss="binary", source_side=source_side)
    tolerance = 2e-3 if form and form.fp16 else 1e-5
    assert_close(got.cpu().double(), exact, rtol=0, atol=tolerance * float(exact.abs().max()))


def is_fused(module):
    return plain_layers("discriminator", module, DIM) is not None


@pytest.mark.parametrize("body", ["norm before relu", "norm after relu", "norms everywhere"])
def test_batch_norm_takes_the_fused_path(form, body):
    layers = layers_of(body)
    before = copy.deepcopy(layers.state_dict())
    assert_scored_as(layers, layers, form)
    assert is_fused(layers) and all(part.training for part in layers.modules())
    assert_close(layers.cpu().state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("body", ["norm before relu", "leaky"])
@pytest.mark.parametrize("side", ["high", "low"])
@pytest.mark.parametrize("end", [nn.Sigmoid(), lambda x: torch.sigmoid(x).view(-1), lambda x: x.squeeze(1).sigmoid()])
def test_one_sigmoid_output(body, side, end):
    layers = layers_of(body, 1)
    discriminator = Adversary(layers, end=end)
    assert_scored_as(discriminator, layers, source_side=side)
    assert is_fused(discriminator) == (body != "leaky")


@pytest.mark.parametrize("body", ["plain", "leaky"])
@pytest.mark.parametrize("side", ["high", "low"])
def test_either_of_two_outputs_may_be_the_source(body, side):
    layers = layers_of(body)
    assert_scored_as(layers, layers, source_side=side)


@pytest.mark.parametrize("body", ["plain", "leaky"])
def test_a_saturated_sigmoid_keeps_its_gradient(body):
    layers = layers_of(body, 1)
    layers[-1].bias.data.fill_(30)  # in float32 the sigmoid is then exactly 1
    assert_scored_as(nn.Sequential(layers, nn.Sigmoid()), layers, source_side="low")


@pytest.mark.parametrize("body", ["norm before relu", "leaky"])
@pytest.mark.parametrize("end", [nn.LogSoftmax(dim=1), nn.Softmax(dim=-1), lambda x: x.softmax(1).log()])
def test_a_last_softmax(body, end):
    layers = layers_of(body)
    discriminator = Adversary(layers, end=end)
    assert_scored_as(discriminator, layers)
    assert is_fused(discriminator) == (body != "leaky")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(("body", "calls"), [("norm after relu", 0), ("plain", 3), ("leaky", 3)])
@pytest.mark.parametrize("reversal", REVERSALS)
def test_a_reversal_inside_is_undone_and_takes_no_step(reversal, body, calls, mode):
    layers = layers_of(body)
    discriminator, features = Adversary(layers, REVERSALS[reversal], calls=calls), torch.randn(9, DIM)
    assert_scored_as(discriminator, layers)
    with mode():
        assert is_fused(discriminator) == (body != "leaky")
        d3.select(features, 2, classifier=nn.Linear(DIM, 3), discriminator=discriminator, loss="binary")
    assert discriminator.calls == calls


class Custom(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.last, self.function = nn.Linear(DIM, DIM), nn.Linear(DIM, 2), function

    def forward(self, x):
        return self.last(self.function(x, self.first(x)))


@pytest.mark.parametrize(
    ("function", "fused"),
    [
        (lambda x, hidden: F.relu(hidden / 0.3) * 2, True),
        (lambda x, hidden: hidden.relu_(), True),
        (lambda x, hidden: hidden.relu() + x, False),
        (lambda x, hidden: hidden.add_(1).relu(), False),
        (lambda x, hidden: hidden.sigmoid().relu(), False),
        (lambda x, hidden: hidden.softmax(1).relu(), False),
        (lambda x, hidden: (hidden * x).relu(), False),
        (lambda x, hidden: hidden.sigmoid(), False),
        (lambda x, hidden: hidden.relu() if x.abs().max() == 0 else hidden.tanh(), False),
    ],
)
def test_only_what_is_plain_is_fused(function, fused):
    discriminator = Custom(function)
    assert_scored_as(discriminator, discriminator)
    assert is_fused(discriminator) == fused


@pytest.mark.parametrize("strength", [-0.1, -5])
def test_a_gradient_scaler_inside_is_undone(strength):
    layers = layers_of("leaky")
    assert_scored_as(Adversary(layers, lambda x, _: by_hook(x, strength)), layers)


@pytest.mark.parametrize("cast", [lambda x: x.float().tanh().type_as(x), lambda x: x.float().tanh()])
@pytest.mark.parametrize("strength", [-1, 1])
def test_a_cast_to_float32_inside_is_no_changed_gradient(cast, strength):
    discriminator = Custom(lambda x, hidden: cast(by_hook(hidden, strength)))
    plain = nn.Sequential(discriminator.first, nn.Tanh(), discriminator.last)
    features, options = torch.randn(50, DIM), {"classifier": nn.Linear(DIM, 4), "loss": "binary"}
    got, exact = (d3.gradient_utility(features, discriminator=head, **options) for head in (discriminator, plain))
    assert_close(got.score, exact.score)


@pytest.mark.parametrize("activation", [torch.relu, torch.tanh])
def test_dropout_that_ignores_eval_mode_is_off(activation):
    discriminator = Custom(lambda x, hidden: F.dropout(activation(hidden)))
    without = copy.deepcopy(discriminator)
    without.function = lambda x, hidden: activation(hidden)
    assert_scored_as(discriminator, without)


@pytest.mark.parametrize("method", ["entropy", "aada", "gu"])
def test_other_samplers_see_the_logits_too(method):
    features, classifier, layers = torch.randn(50, DIM), nn.Linear(DIM, 4), layers_of("leaky", 1)
    bare, squashed = (
        d3.select(features, 5, method=method, classifier=first, discriminator=second, loss="binary", source_side="high")
        for first, second in [
            (classifier, layers),
            (nn.Sequential(classifier, nn.Softmax(1)), Adversary(layers, end=torch.sigmoid)),
        ]
    )
    assert_close(squashed.scores, bare.scores)


def test_a_gate_is_not_taken_for_probabilities():
    gated = Adversary(layers_of("plain"), reverse=lambda x, _: x, end=lambda logits: logits * logits.sigmoid())
    assert_scored_as(gated, gated)


def test_a_head_may_keep_what_it_computed_in_training():
    layers = layers_of("leaky")
    discriminator = Adversary(layers)
    discriminator.history = [discriminator(torch.randn(4, DIM))]
    assert_scored_as(discriminator, layers)


@pytest.mark.parametrize(
    "end",
    [
        lambda x: x.sigmoid() + 1e-6,
        lambda x: 1 - x.sigmoid(),
        lambda x: x.sigmoid().double(),
        lambda x: x.sigmoid().log(),
        lambda x: torch.cat([x.sigmoid(), 1 - x.sigmoid()], 1),
        lambda x: F.pad(x, (0, 1)).log_softmax(1).exp(),
    ],
)
def test_probabilities_are_never_taken_for_logits(end):
    discriminator = Adversary(layers_of("plain", 1), end=end)
    with pytest.raises(ValueError, match="must return logits"):
        d3.gradient_utility(torch.randn(9, DIM), nn.Linear(DIM, 3), discriminator, loss="binary", source_side="low")


def diverged(layers):
    layers[1].running_var[0] = torch.nan
    return layers


@pytest.mark.parametrize(
    ("discriminator", "message"),
    [
        (nn.Sequential(nn.BatchNorm1d(DIM, track_running_stats=False), nn.Linear(DIM, 2)), "without running stat"),
        (diverged(layers_of("norm before relu")), "must be finite"),
        (nn.Sequential(nn.Linear(DIM, 2), nn.Sigmoid()), "sigmoid of its only output"),
        (Adversary(layers_of("plain"), end=lambda x: x.softmax(0)), "must return logits"),
        (Adversary(layers_of("plain"), end=lambda x: x.softmax(1)[:, 1]), "must return logits"),
        (Adversary(layers_of("plain"), end=lambda x: (x, x)), "got tuple"),
        (Adversary(layers_of("plain"), reverse=lambda x, _: x.detach()), "detaches its input"),
        (Custom(lambda x, hidden: by_hook(hidden, 1).relu() + x / 10), "skip connection passes a gradient reversal"),
        (Custom(lambda x, hidden: hidden - hidden.mean(0)), "depend on the other rows"),
        (Custom(lambda x, hidden: hidden + torch.randn_like(hidden)), "or on chance"),
        (nn.Bilinear(DIM, DIM, 2), "fails on features.*missing 1 required"),
    ],
)
def test_what_cannot_be_scored_is_refused(discriminator, message):
    with pytest.raises(ValueError, match=message):
        d3.gradient_utility(torch.randn(9, DIM), nn.Linear(DIM, 3), discriminator, loss="binary")
