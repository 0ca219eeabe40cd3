"""A cut network equals the gated one with those gates shut."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

from gatenas.gates.cost_model import CostModel
from gatenas.gates.cuts import cut, gated, removable, shut_gates
from gatenas.gates.graph import trace
from gatenas.space.cost import MacCounter
from gatenas.space.layout import Layout
from gatenas.space.network import build
from gatenas.space.plugins import BUILT_IN
from gatenas.space.reshape import widths_of
from gatenas.space.spec import Architecture
from gatenas.space.trunks import SCRATCH_TRUNKS

models = torchvision.models
FAMILIES = {
    "resnet": lambda: timm.create_model("resnet10t", channels=(16, 32, 32, 48), layers=(2, 1, 2, 1), num_classes=4),
    "resnext": lambda: models.ResNet(models.resnet.Bottleneck, [2, 1, 1, 1], 4, groups=8, width_per_group=2),
    "se-resnet": lambda: timm.create_model("seresnet18", channels=(16, 32, 32, 48), num_classes=4),
    "regnet": lambda: timm.create_model("regnety_002", num_classes=4),
    "mobilenetv2": lambda: models.mobilenet_v2(width_mult=0.35, num_classes=4),
    "mobilenetv3": lambda: models.mobilenet_v3_small(num_classes=4),
    "mobilenetv4": lambda: timm.create_model("mobilenetv4_conv_small_050", num_classes=4),
    "efficientnet": lambda: timm.create_model("test_efficientnet", num_classes=4),
    "same-padding": lambda: timm.create_model("tf_mobilenetv3_small_minimal_100", num_classes=4),
    "densenet": lambda: models.DenseNet(16, (2, 2), 32, num_classes=4),
    "squeezenet": lambda: models.squeezenet1_1(num_classes=4),
    "hgnet": lambda: timm.create_model("hgnetv2_b0", num_classes=4),
    "shufflenet": lambda: models.shufflenet_v2_x0_5(num_classes=4),
    "ghostnet": lambda: timm.create_model("ghostnet_050", num_classes=4),
    "convnext": lambda: timm.create_model("test_convnext", num_classes=4),
    "vit": lambda: timm.create_model("test_vit", img_size=32, depth=2, num_classes=4),
}


@torch.no_grad()
def enlivened(network, images):
    """Return the network in evaluation mode, with no scale at zero and statistics that keep its signal alive."""
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1:
            parameter.uniform_(*((-0.2, 0.2) if name.endswith("bias") else (0.5, 1)))
        elif not parameter.any():
            parameter.normal_(std=0.1)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    network.train()(images)
    return network.double().eval()


@torch.no_grad()
def check_a_random_cut(network, images, graph):
    """Return a network that lost channels everywhere and every other unit, after comparing it with the gated one."""
    random = np.random.default_rng(0)
    lost = [random.permutation(b.ids)[b.sizes[max(1, len(b.sizes) // 3)] :] for b in graph.groups]
    channels, units = np.concatenate(lost), graph.units[1::2]
    gates, whole = shut_gates(graph, channels, units), network(images)
    with gated(network, graph, lambda: gates):
        expected = network(images)
    smaller = cut(network, graph, channels, units)
    torch.testing.assert_close(smaller(images), expected, rtol=1e-5, atol=1e-6 * float(expected.abs().max()))
    assert not torch.allclose(expected, whole) and torch.equal(network(images), whole)
    return smaller, channels, units


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("family", FAMILIES)
def test_library_families(family):
    images = torch.rand(4, 3, 32, 32)
    network, images = enlivened(FAMILIES[family](), images), images.double()
    graph = removable(network, images[:2])
    smaller, channels, units = check_a_random_cut(network, images, graph)

    widths = torch.tensor([float((~np.isin(group.ids, channels)).sum()) for group in graph.groups])
    kept = torch.tensor([float(unit not in units) for unit in graph.units])
    params = sum(parameter.numel() for parameter in smaller.parameters())
    assert float(CostModel(network, graph, "params")(widths, kept)) == pytest.approx(params, rel=1e-4)
    with MacCounter() as counter, torch.no_grad():
        smaller(images[:1])
    assert float(CostModel(network, graph, "macs")(widths, kept)) == pytest.approx(counter.macs, rel=0.02)


OURS = [{"trunk": trunk, "attention": block} for trunk in SCRATCH_TRUNKS for block in BUILT_IN]
OURS += [{"trunk": trunk, "attention": "dams", "structure": "B"} for trunk in SCRATCH_TRUNKS]
OURS += [{"taps": True}, {"views": 3}, {"stem": "three-kernel"}, {"modules": 2}]
OURS = [{"width": 16, "depth": 2, "stages": 2, "groups": 2} | keys for keys in OURS]
OURS += [
    {"trunk": "timm:test_efficientnet", "pretrained": False, "attention": block, "groups": 2, "taps": block == "se"}
    for block in ("se", "mams", "vea")
]


@pytest.mark.parametrize("keys", OURS, ids=lambda keys: Architecture.parse(keys).label)
def test_our_trunks_and_blocks_are_cut_and_rebuilt_from_the_spec(keys):
    side = 32 if "pretrained" in keys else 8
    spec, images = Architecture.parse(keys), torch.rand(4, 3, side, side)
    network = enlivened(build(spec, (3, side, side), 4), images).float()
    graph = trace(network, images[:2], [branch.gate for branch in network.branches if branch.gate])
    smaller, _, units = check_a_random_cut(network, images, graph)

    before = widths_of(network)
    widths = {path: found for path, found in widths_of(smaller).items() if found != before[path]}
    spec = spec.changed(layout=Layout().then(Layout(removed=units, widths=widths)))
    rebuilt = build(Architecture.parse(spec.to_dict()), (3, side, side), 4).eval()
    rebuilt.load_state_dict(smaller.state_dict())
    assert torch.equal(rebuilt(images), smaller(images))
    assert build(spec, (3, side, side), 7).eval()(images).shape == (4, 7)


class Awkward(nn.Module):
    """`rolled` feeds an operation that is not followed, and `flat` has its width written into `forward`."""

    def __init__(self):
        super().__init__()
        self.free, self.rolled, self.flat = nn.Conv2d(3, 16, 3), nn.Conv2d(16, 16, 1), nn.Conv2d(16, 16, 1)
        self.head = nn.Linear(64, 4)

    def forward(self, x):
        x = self.flat(self.rolled(self.free(x).relu()).roll(1, 1))
        return self.head(x.reshape(len(x), 64))


def test_what_cannot_be_cut_safely_is_left_whole_and_named():
    graph = removable(Awkward().eval(), torch.rand(2, 3, 4, 4))
    assert graph.left_whole == {"rolled": "roll", "flat": "forward"}
    assert [group.name for group in graph.groups] == ["free"]


class WithAuxiliaryHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.free = nn.Conv2d(3, 16, 3), nn.Conv2d(16, 16, 1)
        self.auxiliary, self.head = nn.Linear(16, 4), nn.Linear(16, 4)

    def forward(self, x):
        x = self.shared(x)
        logits = self.head(self.free(x).mean((2, 3)))
        return (logits, self.auxiliary(x.mean((2, 3)))) if self.training else logits


def test_what_only_training_reads_is_left_whole():
    assert removable(WithAuxiliaryHead().eval(), torch.rand(2, 3, 4, 4)).left_whole == {"shared": "forward"}
