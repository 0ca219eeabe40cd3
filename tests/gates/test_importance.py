"""Planted useless parts are the ones that go, by scores and by learnt gates."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import gatenas
from gatenas.deploy.inference import as_input
from gatenas.errors import GatenasError
from gatenas.gates.iterative import IterativePruner

USEFUL = list(range(0, 16, 2))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 1))

    def forward(self, x):
        return x + self.body(x)


class Classifier(nn.Module):
    """Mean brightness says nothing about the patterns, so all depends on `useful`, and on what `wide` makes of it."""

    def __init__(self, width):
        super().__init__()
        self.stem, self.useful, self.idle = nn.Conv2d(1, 8, 1), Residual(), nn.Identity()
        self.wide, self.head = nn.Conv2d(8, width, 1), nn.Linear(width, 3)

    def forward(self, x):
        return self.head(self.wide(self.idle(self.useful(self.stem(8 * x - 4)))).relu().mean((2, 3)))


@pytest.fixture(scope="module")
def data(patterns):
    pixels, labels = patterns(256, 0)
    return as_input(pixels), torch.tensor(labels)


def fit(model, data, steps, rate, penalty=lambda: 0):
    optimiser = torch.optim.Adam(model.parameters(), rate)
    for step in range(steps):
        images, labels = (part.split(32)[step % 8] for part in data)
        optimiser.zero_grad()
        (F.cross_entropy(model(images), labels, label_smoothing=0.1) + penalty()).backward()
        optimiser.step()


def accuracy(model, data):
    return float((model.eval()(data[0]).argmax(1) == data[1]).float().mean())


@pytest.fixture(scope="module")
def planted(data):
    """A trained classifier with an idle unit, and eight idle channels whose weights are the largest in their layer."""
    torch.manual_seed(0)
    small = Classifier(8)
    fit(small, data, 120, 0.02)
    model = copy.deepcopy(small)
    model.idle, model.wide, model.head = Residual(), nn.Conv2d(8, 16, 1), nn.Linear(16, 3)
    with torch.no_grad():
        for parameter in model.idle.body[2].parameters():
            parameter *= 1e-3
        model.wide.weight.mul_(5), model.head.weight.mul_(1e-4), model.head.bias.copy_(small.head.bias)
        model.wide.weight[USEFUL], model.wide.bias[USEFUL] = small.wide.weight, small.wide.bias
        model.head.weight[:, USEFUL] = small.head.weight
    assert accuracy(model, data) > 0.98
    return model


def test_scores_remove_the_planted_parts_and_no_others(planted, data):
    batches = data[0].split(32)
    *_, step = IterativePruner(planted, batches[:4], batches[4:]).to_alpha(0.05)
    assert step.units == ("idle",) and step.network.wide.out_channels == 8
    assert (step.network(data[0]) - planted(data[0])).abs().max() < 0.05
    assert planted.wide.out_channels == 16


def test_a_copied_channel_goes_and_its_twin_takes_over(planted, data):
    doubled, twins = copy.deepcopy(planted), [k + 1 for k in USEFUL]
    with torch.no_grad():
        doubled.wide.weight[twins], doubled.wide.bias[twins] = doubled.wide.weight[USEFUL], doubled.wide.bias[USEFUL]
        doubled.head.weight[:, twins] = doubled.head.weight[:, USEFUL] = doubled.head.weight[:, USEFUL] / 2
    batches = data[0].split(32)
    *_, step = IterativePruner(doubled, batches[:4], batches[4:]).to_alpha(0.3)
    assert step.network.wide.out_channels == 8
    assert (step.network(data[0]) - doubled(data[0])).abs().mean() < 0.1 * doubled(data[0]).abs().mean()


def test_learnt_gates_shut_the_planted_parts_and_the_cut_equals_the_gated_model(planted, data):
    model = copy.deepcopy(planted).train()
    names, random_state = list(model.state_dict()), torch.get_rng_state()
    gates = gatenas.add_gates(model, data[0][:2])
    fit(model, data, 100, 1e-5, gates.penalty)
    smaller = gates.prune()
    assert type(smaller) is Classifier and smaller.training and all(p.requires_grad for p in smaller.parameters())
    assert isinstance(smaller.idle, nn.Identity) and isinstance(smaller.useful, Residual)
    assert smaller.wide.out_channels == 8 and accuracy(smaller, data) > 0.95
    torch.testing.assert_close(smaller(data[0]), model.eval()(data[0]), rtol=1e-4, atol=1e-4)
    assert list(model.state_dict()) == names and torch.equal(torch.get_rng_state(), random_state)
    gates.remove()
    for layer in (*smaller.modules(), *model.modules()):
        assert not layer._forward_hooks and not layer._forward_pre_hooks


def test_gates_prune_to_a_limit_or_at_alpha_with_no_training(planted, data):
    model = copy.deepcopy(planted).eval()
    gates = gatenas.add_gates(model, data[0])
    torch.testing.assert_close(model(data[0]), planted(data[0]))
    for smaller in (gates.prune(max_params=800), gates.prune(alpha=0.1), gates.prune(max_macs="105k")):
        assert sum(p.numel() for p in smaller.parameters()) <= 800 and accuracy(smaller, data) > 0.98
    with pytest.raises(GatenasError, match="max-params cannot be met"):
        gates.prune(max_params=10)
    with pytest.raises(GatenasError, match="either an alpha"):
        gates.prune(0.1, max_params=800)
    with pytest.raises(GatenasError, match="cannot run on 3 x 12 x 12 images"):
        gatenas.add_gates(copy.deepcopy(planted), torch.rand(2, 3, 12, 12))
