import copy
import subprocess
import sys
from contextlib import nullcontext
from unittest import mock

import pytest
import timm
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn

from gatenas.accel.fast import accelerated
from gatenas.accel.kernels import compiler, forms, norm
from gatenas.space.blocks import ChannelsSort, Hierarchy, SpatialAttention
from gatenas.space.layers import Conv, norm_relu
from gatenas.space.spec import Architecture
from gatenas.space.trunks.scratch import UNITS
from gatenas.trainers.batches import DeviceDataset
from gatenas.trainers.loop import Trainer

quick = settings(max_examples=30, deadline=None, derandomize=True, phases=[Phase.generate])
sides, threads, vectors = st.integers(1, 13), st.integers(1, 3), st.sampled_from([8, 16, 24, 40])


def attach(network):
    for layer in network.modules():
        vars(layer).update(forms.methods(layer))


def steps_of(tensor):
    pending, names = [tensor.grad_fn], set()
    while pending:
        if step := pending.pop():
            names.add(step.name().removesuffix("Backward"))
            pending += [after for after, _ in step.next_functions]
    return names


def check(layer, x, threads=2):
    """Compare a layer's kernels with its plain form in float64, and return the names of the steps that they took."""
    plain, fast, before = copy.deepcopy(layer).double(), copy.deepcopy(layer), torch.get_num_threads()
    attach(fast)
    results = []
    torch.set_num_threads(threads)
    try:
        for one, inputs in ((plain, x.double().requires_grad_()), (fast, x.clone().requires_grad_())):
            y = one(inputs)
            direction = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y.dtype)
            results.append([y, *torch.autograd.grad(y, [inputs, *one.parameters()], direction), *one.buffers()])
        with torch.no_grad():
            results[0].append(plain.eval()(x.double()))
            results[1].append(fast.eval()(x))
    finally:
        torch.set_num_threads(before)
    for wanted, found in zip(*results, strict=True):
        torch.testing.assert_close(
            found.double(), wanted.double(), rtol=0, atol=1e-4 * max(1, wanted.abs().max().item())
        )
    return steps_of(y)


def with_learnt_norms(network):
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for values in (layer.weight, layer.bias, layer.running_mean):
                nn.init.normal_(values)
            nn.init.uniform_(layer.running_var, 0.5, 2)
    return network


def images(*shape):
    torch.manual_seed(0)
    return torch.randn(*shape)


@quick
@given(st.integers(1, 9), st.integers(1, 41), st.integers(1, 41), st.integers(3, 30), st.integers(3, 30), threads)
def test_winograd_is_the_plain_convolution(count, inputs, outputs, height, width, threads):
    x = images(count, inputs, height, width)
    assert "Winograd" in check(Conv(inputs, outputs), x, threads)


@quick
@given(st.integers(1, 5), vectors, st.integers(3, 20), st.integers(3, 20), st.booleans(), threads)
def test_a_units_batchnorms_run_inside_its_convolutions(count, channels, height, width, training, threads):
    x = images(count, channels, height, width)
    unit = with_learnt_norms(UNITS["resnet"](channels, channels, 1, Architecture())).train(training)
    steps = check(unit, x, threads)
    assert "Winograd" in steps and "BatchNorm" not in steps


@pytest.mark.parametrize(("inputs", "outputs", "stride"), [(3, 5, 1), (96, 200, 1), (12, 8, 2)])
def test_a_wide_or_odd_1x1_convolution_is_a_matrix_product(inputs, outputs, stride):
    x = images(3, inputs, 5, 7)
    assert "ConvolutionBackward0" not in check(nn.Conv2d(inputs, outputs, 1, stride), x)


@quick
@given(st.integers(1, 5), vectors, vectors, sides, sides, st.integers(1, 2), threads)
def test_a_thin_1x1_convolution_is_left_to_onednn(count, inputs, outputs, height, width, stride, threads):
    x = images(count, inputs, height, width)
    assert "ConvolutionBackward0" in check(Conv(inputs, outputs, 1, stride), x, threads)


@quick
@given(
    st.integers(1, 5), vectors, sides, sides, st.sampled_from([1, 3, 5, 7]), st.integers(1, 3), st.booleans(), threads
)
def test_a_depthwise_convolution_is_the_plain_one(count, channels, height, width, side, stride, same, threads):
    x, kind = images(count, channels, height, width), timm.layers.Conv2dSame if same else Conv
    layer = kind(channels, channels, side, stride, groups=channels, bias=False)
    assert ("Depthwise" in check(layer, x, threads)) == (side > 3)
    fused = with_learnt_norms(nn.Sequential(*norm_relu(channels), layer, nn.BatchNorm2d(channels), nn.SiLU())).eval()
    assert "Depthwise" in check(fused, x, threads) or count * height * width == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: Conv(16, 16, 5, 2, groups=16),
        lambda: nn.Sequential(*norm_relu(16)),
        lambda: timm.layers.BatchNormAct2d(16, act_layer=nn.SiLU).eval(),
        lambda: timm.create_model("efficientnet_b0").blocks[1][0].eval(),
    ],
)
def test_kernels_in_bfloat16_are_as_near_to_float32_as_rounding_allows(make):
    x, plain = images(4, 16, 9, 7).bfloat16(), make()
    attach(fast := copy.deepcopy(plain))
    results = []
    for layer, inputs in ((plain, x.float().requires_grad_()), (fast, x.clone().requires_grad_())):
        with torch.autocast("cpu", enabled=layer is fast):
            y = layer(inputs)
        direction = images(*y.shape).bfloat16().to(y.dtype)
        results.append([y, *torch.autograd.grad(y, [inputs, *layer.parameters()], direction)])
    assert y.dtype is torch.bfloat16 and steps_of(y) & {"Depthwise", "BatchNorm"}
    for wanted, found in zip(*results, strict=True):
        assert (found - wanted).norm() < 0.01 * wanted.norm()


@quick
@given(
    st.integers(1, 70),
    sides,
    sides,
    st.sampled_from([nn.ReLU, nn.Hardswish, nn.SiLU, nn.GELU, None]),
    st.booleans(),
    threads,
)
def test_fused_batchnorm_is_the_plain_one(channels, height, width, activation, timms, threads):
    x = images(8, channels, height, width) * 3 + 1
    if timms:
        layer = norm = timm.layers.BatchNormAct2d(channels, apply_act=bool(activation), act_layer=activation)
    else:
        layer = nn.Sequential(norm := nn.BatchNorm2d(channels), (activation or nn.Identity)())
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    assert "BatchNorm" in check(layer, x, threads)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Hardswish, nn.SiLU])
def test_batchnorm_with_fixed_statistics_has_the_plain_gradients(activation):
    layer, x = nn.Sequential(nn.BatchNorm2d(12), activation()), images(8, 12, 5, 5) ** 5
    layer(x * 2 + 1)
    assert "BatchNorm" in check(layer.eval(), x)


def test_batchnorm_is_not_swamped_by_a_large_mean():
    assert "BatchNorm" in check(nn.BatchNorm2d(4), images(16, 4, 32, 32) + 300)


@pytest.mark.parametrize("region", [(0, 0), (slice(128), slice(None))])
def test_batchnorm_is_right_on_a_flat_picture(region):
    x = torch.full((8, 8, 256, 256), 0.7)
    x[(..., *region)] = -90.3
    attach(layer := nn.BatchNorm2d(8, momentum=1.0))
    assert "BatchNorm" in steps_of(layer(x))
    torch.testing.assert_close(layer.running_var, x.double().var((0, 2, 3)).float(), rtol=1e-4, atol=0)


def test_batchnorm_hands_on_a_nan_so_that_divergence_is_noticed():
    attach(layer := nn.Sequential(*norm_relu(8)))
    assert layer(torch.full((4, 8, 2, 2), torch.nan)).isnan().all()


@quick
@given(st.sampled_from([4, 12, 16, 36]), vectors, sides, sides, threads)
def test_spatial_attention_is_the_plain_one(count, channels, height, width, threads):
    x = images(count, channels, height, width)
    assert {"MeanAndMax", "Depthwise", "ScalePixels"} <= check(SpatialAttention(), x, threads)


@pytest.mark.parametrize("name", ["tf_efficientnet_b0", "mobilenetv3_large_100", "mobilenetv4_conv_small"])
@pytest.mark.parametrize("threads", [1, 3])
def test_timms_blocks_run_their_norms_and_excitation_inside_the_depthwise_convolution(name, threads):
    torch.manual_seed(0)
    blocks = with_learnt_norms(timm.create_model(name).blocks[2]).eval()
    inputs, *_ = (layer.in_channels for layer in blocks.modules() if isinstance(layer, nn.Conv2d))
    with mock.patch.object(forms, "depthwise", wraps=forms.depthwise) as called:
        steps = check(blocks, images(4, inputs, 19, 22), threads)
    assert "Depthwise" in steps and not steps & {"SumBackward1", "MeanBackward1"}
    assert all(call.args[3].after and bool(call.args[3].excite) == ("v4" not in name) for call in called.call_args_list)


def test_excitation_that_shuts_a_channel_has_the_plain_gradients():
    block = with_learnt_norms(timm.create_model("mobilenetv3_large_100").blocks[2][1]).eval()
    nn.init.uniform_(block.se.conv_expand.bias, -9, 9)
    assert "SumBackward1" not in check(block, images(3, 40, 5, 6))


def test_a_fused_block_trains_with_some_of_its_layers_frozen():
    attach(block := timm.create_model("efficientnet_b0").blocks[2][1].eval())
    frozen = nn.ModuleList([block.bn1, block.se.conv_reduce]).requires_grad_(False)
    block(images(2, 40, 5, 6)).square().sum().backward()
    assert {weight for weight in block.parameters() if weight.grad is None} == set(frozen.parameters())


def test_timms_blocks_with_batch_statistics_are_the_plain_ones():
    steps = check(timm.create_model("mobilenetv3_large_100").blocks[2][1], images(4, 40, 9, 8))
    assert {"Depthwise", "BatchNorm", "SumBackward1"} <= steps


@pytest.mark.parametrize(("channels", "width"), [(4, 12), (2, 16), (1, 24), (4, 7)])
def test_a_folded_winograd_is_the_plain_convolution(channels, width):
    layer, x = Conv(channels, channels), images(3, channels, 9, width).requires_grad_()
    results = []
    for form in (nullcontext(), accelerated(layer, torch.device("cpu"))):
        with form:
            y = layer(x)
            results.append([y, *torch.autograd.grad(y, [x, layer.weight], x.cos())])
    torch.testing.assert_close(*results, atol=1e-3, rtol=0)
    assert "Winograd" in steps_of(y) and (type(y.grad_fn).__name__ == "WinogradBackward") == bool(width % 2)


def test_a_hook_keeps_a_convolution_apart_from_its_batchnorms():
    attach(block := timm.create_model("mobilenetv3_small_100").blocks[1][0].eval())
    x, outputs = images(2, 16, 6, 6), []
    with torch.no_grad():
        fused = block(x)
        block.conv_dw.register_forward_hook(lambda _, __, y: outputs.append(y))
        torch.testing.assert_close(block(x), fused)
    assert outputs[0].min() < 0


@pytest.mark.parametrize("count", [1, 5])
def test_channels_sort_is_the_plain_one(count):
    x = images(count, 24, 13, 11)
    plain = ChannelsSort(24)
    attach(fast := copy.deepcopy(plain))
    results = []
    for layer in (plain, fast):
        y = layer(inputs := x.clone().requires_grad_())
        results.append([y, *torch.autograd.grad(y, [inputs, *layer.parameters()], x.cos())])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
    assert {"Pool", "Sort"} <= steps_of(y)


@pytest.mark.parametrize(("channels", "groups", "level"), [(16, 4, "dams"), (6, 2, "res2"), (8, 8, "mams")])
def test_a_hierarchy_is_the_plain_one(channels, groups, level):
    x = images(8, channels, 7, 6)
    assert {"Split", "Join"} <= check(Hierarchy(channels, groups, level), x)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv2d(8, 8, 3, bias=False), (2, 8, 8, 8)),
        (lambda: nn.Conv2d(8, 8, 3, padding=1), (2, 8, 8, 8)),
        (lambda: nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect", bias=False), (2, 8, 8, 8)),
        (lambda: nn.Conv2d(8, 16, 3, padding=1, groups=8, bias=False), (2, 8, 8, 8)),
        (lambda: Conv(8, 12, 1), (2, 8, 8, 8)),
        (lambda: Conv(8, 8), (8, 8, 8)),
        (lambda: nn.BatchNorm2d(8, affine=False), (2, 8, 4, 4)),
        (lambda: nn.BatchNorm2d(8, momentum=None), (2, 8, 4, 4)),
        (lambda: nn.Sequential(*norm_relu(3)), (3, 3, 3, 3)),
        (lambda: nn.Sequential(nn.BatchNorm2d(8), relu := nn.ReLU(), Conv(8, 12, 1), relu), (2, 8, 4, 4)),
        (SpatialAttention, (3, 8, 5, 5)),
    ],
)
def test_what_no_kernel_suits_keeps_its_answer(make, shape):
    x = images(*shape)
    assert not check(make(), x) & {"Winograd", "Depthwise", "MeanAndMax"}


def widen(layer):
    layer.weight = nn.Parameter(torch.randn(16, *layer.weight.shape[1:]))


@pytest.mark.parametrize(
    "change",
    [
        widen,
        lambda layer: vars(layer).update(dilation=(2, 2), padding=(2, 2)),
        lambda layer: vars(layer).update(stride=(2, 1)),
        lambda layer: vars(layer).update(padding_mode="reflect"),
        lambda layer: setattr(layer, "bias", nn.Parameter(torch.ones(len(layer.weight)))),
    ],
)
@pytest.mark.parametrize(("channels", "groups"), [(2, 1), (8, 1), (8, 8)])
def test_a_convolution_that_changes_after_the_kernels_attach_keeps_pytorchs_answer(change, channels, groups):
    layer, x = Conv(channels, channels, groups=groups), images(2, channels, 8, 8)
    with accelerated(layer, torch.device("cpu")):
        layer(x)
        change(layer)
        torch.testing.assert_close(layer(x), nn.Conv2d.forward(layer, x), atol=1e-4, rtol=1e-4)


def test_a_batchnorm_that_is_narrowed_after_the_kernels_attach_is_pytorchs_error():
    attach(layer := nn.BatchNorm2d(16))
    layer.running_var = torch.ones(8)
    with pytest.raises(RuntimeError, match="running_var"):
        layer(images(2, 16, 4, 4))


@pytest.mark.parametrize("kernel", [norm._normalise, norm._gradients])
def test_training_goes_on_when_a_kernel_cannot_be_compiled(tiny, tiny_job, monkeypatch, caplog, kernel):
    def losses():
        *_, last = Trainer(tiny_job({"stages": 1}, {"epochs": 0.5}), DeviceDataset(tiny, torch.device("cpu"))).run()
        return [point["loss"] for point in last.outcome.curve]

    monkeypatch.setattr("gatenas.trainers.loop.has_bf16", lambda _: False)
    expected = losses()
    monkeypatch.setattr(kernel, "_address", kernel._compiled)
    monkeypatch.setattr(compiler, "FAILURES", [])
    monkeypatch.setattr(compiler, "_compile", mock.Mock(side_effect=OSError("no executable memory")))
    with caplog.at_level("INFO", "gatenas"):
        assert losses() == pytest.approx(expected, abs=2e-3)
    assert caplog.text.count("no executable memory") == 1


def test_the_wrong_number_of_channels_is_still_pytorchs_error():
    attach(layer := Conv(8, 8))
    with pytest.raises(RuntimeError, match="channels"):
        layer(torch.zeros(1, 4, 8, 8))


def test_weights_of_another_type_are_still_pytorchs_error():
    attach(layer := Conv(8, 8).double())
    with pytest.raises(RuntimeError, match=r"type"):
        layer(torch.zeros(1, 8, 8, 8))


def test_a_gradient_of_a_gradient_is_refused_rather_than_wrong():
    attach(layer := Conv(8, 8))
    with pytest.raises(NotImplementedError, match="gradients of gradients"):
        torch.autograd.grad(layer(images(1, 8, 8, 8)).sum(), layer.weight, create_graph=True)


def test_a_fused_pair_still_works_apart_and_with_hooks():
    attach(pair := nn.Sequential(*norm_relu(8)))
    x, lowest = images(4, 8, 4, 4), []
    assert pair[0](x).min() < 0 == pair[1](x.clone()).min()
    pair[0].register_forward_hook(lambda _, __, y: lowest.append(y.min().item()))
    assert pair(x).min() == 0 > lowest[0]


def test_a_layers_own_attributes_survive():
    layer = Conv(8, 8)
    layer.forward, layer.split = torch.neg, 2
    with accelerated(layer, torch.device("cpu")):
        assert layer.forward is torch.neg
    assert (layer.forward, layer.split) == (torch.neg, 2)


def test_pytorchs_default_device_does_not_matter():
    layer, x = Hierarchy(16, 2, "ams"), images(4, 16, 8, 8)
    wanted = layer(x)
    attach(layer)
    with torch.device("meta"):
        found = layer(x)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)


def test_threads_can_be_the_first_to_use_a_kernel_together():
    script = """
from concurrent.futures import ThreadPoolExecutor
import torch
from gatenas.accel.kernels.winograd import Winograd
with ThreadPoolExecutor(4) as pool:
    print(*pool.map(lambda _: round(Winograd.apply(*[torch.ones(1, 8, 3, 3)] * 2).max().item()), range(4)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "72 72 72 72\n"
