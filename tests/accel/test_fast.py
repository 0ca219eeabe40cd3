import copy

import pytest
import torch

from gatenas.accel.device import has_bf16
from gatenas.accel.eager import eager_mode
from gatenas.accel.fast import accelerated, memory_format
from gatenas.space.layers import Conv, with_contiguous_input
from gatenas.space.network import build
from gatenas.space.spec import Architecture

CPU = torch.device("cpu")


def assert_same_outputs_and_gradients(eager, fast, x):
    expected, found = eager(x), fast(x.contiguous(memory_format=torch.channels_last))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(expected)
    wanted = torch.autograd.grad(expected, list(eager.parameters()), direction)
    torch.testing.assert_close(
        torch.autograd.grad(found, list(fast.parameters()), direction), wanted, atol=2e-3, rtol=2e-3
    )


@pytest.mark.parametrize("width", [7, 12, 32])
@pytest.mark.parametrize(("inputs", "outputs", "kernel"), [(2, 2, 3), (16, 16, 3), (4, 4, (1, 3)), (2, 1, 7)])
def test_a_folded_convolution_is_the_eager_one(inputs, outputs, kernel, width):
    torch.manual_seed(0)
    eager = Conv(inputs, outputs, kernel, bias=True)
    torch.nn.init.normal_(eager.bias)
    fast = copy.deepcopy(eager)
    fast.fold_to, fast.fold_offsets = 64, {}
    assert_same_outputs_and_gradients(eager, fast, torch.randn(3, inputs, 6, width))


@pytest.mark.parametrize("kernels", [True, False])
def test_fast_paths_change_neither_results_nor_weights_and_come_off(kernels, monkeypatch):
    monkeypatch.setattr("gatenas.accel.kernels.compiler.available", lambda: kernels)
    torch.manual_seed(0)
    eager = build(Architecture(width=4, depth=1, stages=2, attention="mams", structure="B", groups=2), (3, 16, 16), 5)
    fast = copy.deepcopy(eager)
    with accelerated(fast, CPU):
        assert_same_outputs_and_gradients(eager, fast, torch.rand(8, 3, 16, 16))
    torch.testing.assert_close(fast.state_dict(), eager.state_dict(), check_stride=True)
    assert [vars(layer).keys() for layer in fast.modules()] == [vars(layer).keys() for layer in eager.modules()]


def test_eager_mode_attaches_nothing():
    network = build(Architecture(width=8, depth=1, attention="dams"), (3, 16, 16), 5)
    before = [set(vars(layer)) for layer in network.modules()]
    with eager_mode(), accelerated(network, CPU):
        assert [set(vars(layer)) for layer in network.modules()] == before
        assert all(weight.is_contiguous() for weight in network.parameters())
        assert not has_bf16(CPU)


def test_mps_keeps_the_contiguous_layout():
    assert memory_format(torch.device("mps")) == torch.contiguous_format != memory_format(CPU)


def test_a_thin_strided_1x1_never_reaches_onednn_strided():
    eager = torch.nn.Conv2d(4, 4, 1, stride=2, groups=2)
    with accelerated(fast := copy.deepcopy(eager), CPU):
        assert_same_outputs_and_gradients(eager, fast, torch.rand(8, 4, 9, 9))
        assert fast(torch.rand(8, 4, 9, 9)).grad_fn._saved_stride == (1, 1)


@pytest.mark.parametrize("plugin", [False, True])
@pytest.mark.parametrize("side", [1, 2])
def test_taps_that_see_only_padding_get_no_gradient_in_bfloat16(side, plugin):
    layer = torch.nn.Conv2d(8, 8, 3, 2, 1, bias=False)
    layer = with_contiguous_input(layer) if plugin else layer
    x = torch.randn(32, 8, side, side).contiguous(memory_format=torch.channels_last)
    torch.use_deterministic_algorithms(True)  # which fills new memory with NaN
    try:
        with accelerated(layer, torch.device("cpu")):
            with torch.autocast("cpu", torch.bfloat16):
                y = layer(x)
            y.sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert y.dtype is torch.float32
    assert layer.weight.grad.isfinite().all() and not layer.weight.grad[:, :, 0].any()
