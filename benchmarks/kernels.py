"""Each CPU kernel against the same layer in eager PyTorch and under `torch.compile`.

    python benchmarks/kernels.py

A figure is milliseconds for a forward and a backward pass, channels-last, on a shape that the layer has in a usual
network. The three forms take turns. A kernel is kept only while it clearly beats the faster of the other two.
"""

import copy
import statistics
import time
from collections.abc import Callable

import timm
import torch
from speed import ratio
from torch import Tensor, nn

from gatenas.accel.device import CPU, describe, has_bf16
from gatenas.accel.fast import accelerated
from gatenas.accel.memory import keep_freed_memory
from gatenas.space.blocks import ChannelsSort, Hierarchy, SpatialAttention
from gatenas.space.layers import Conv, norm_relu

REPEATS, PASSES = 5, 5


class SplitAndJoin(nn.Module):
    """A `Hierarchy`'s slices, each made dense and changed as its convolution would."""

    def __init__(self) -> None:
        super().__init__()
        self.hierarchy = Hierarchy(16, 4, "ams")
        self.hierarchy.slices = nn.ModuleList(nn.ReLU() for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        return self.hierarchy(x)


def around_depthwise(name: str) -> nn.Module:
    """Return what lies between the two 1x1 convolutions of a 672-channel block, as it is when fine-tuned."""
    block = timm.create_model(name).blocks[4][1]
    return nn.Sequential(block.bn1, block.conv_dw, block.bn2, block.se).eval()


FIRST_STAGE = 128, 16, 32, 32
LAYERS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "Winograd 3x3": (lambda: Conv(16, 16), FIRST_STAGE),
    "Winograd 3x3, wide": (lambda: Conv(64, 64), (128, 64, 8, 8)),
    "BatchNorm and ReLU": (lambda: nn.Sequential(*norm_relu(16)), FIRST_STAGE),
    "Depthwise 5x5": (lambda: Conv(240, 240, 5, groups=240), (32, 240, 20, 20)),
    "Depthwise, fused, MobileNetV3": (lambda: around_depthwise("mobilenetv3_large_100"), (32, 672, 10, 10)),
    "Depthwise, fused, EfficientNet": (lambda: around_depthwise("efficientnet_b0"), (32, 672, 10, 10)),
    "Spatial attention": (SpatialAttention, FIRST_STAGE),
    "Channels-Sort": (lambda: ChannelsSort(16), FIRST_STAGE),
    "Split and join": (SplitAndJoin, FIRST_STAGE),
}


def milliseconds(layer: Callable[[Tensor], Tensor], x: Tensor) -> float:
    began = time.perf_counter()
    for _ in range(PASSES):
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bf16(CPU)):
            y = layer(x.detach().requires_grad_())
        y.backward(y.detach())
    return 1000 * (time.perf_counter() - began) / PASSES


def main() -> None:
    keep_freed_memory()
    print(f"Milliseconds on {describe(CPU)}, torch {torch.__version__}")
    for name, (make, shape) in LAYERS.items():
        plain = make().to(memory_format=torch.channels_last)
        fast, x = copy.deepcopy(plain), torch.randn(shape).contiguous(memory_format=torch.channels_last)
        torch.compiler.reset()
        forms = {"kernel": fast, "eager": plain, "compiled": torch.compile(plain)}
        with accelerated(fast, CPU):
            _, *rounds = ([milliseconds(form, x) for form in forms.values()] for _ in range(1 + REPEATS))
        ours, *peers = times = list(zip(*rounds, strict=True))
        cells = (f"{form} {statistics.median(values):.1f}" for form, values in zip(forms, times, strict=True))
        print(f"{name:32}{', '.join(cells)}, {ratio(min(peers, key=statistics.median), ours)}", flush=True)


if __name__ == "__main__":
    main()
