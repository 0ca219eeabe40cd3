"""Layers that every block and trunk shares."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Conv(nn.Conv2d):
    """A padded convolution that can fold thin inputs.

    Kernels are slow on few channels. But in channels-last memory, N x H x W x c is also N x H x W/p x pc, and
    convolving that with a kernel that holds the real one at the right offsets gives the same result.
    """

    fold_to = 0
    """Fold until there are this many output channels. `accel.fast` sets it for the device."""
    fold_offsets: dict[int, Tensor]
    """`_fold_offsets` for each fold so far. It is set along with `fold_to`."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int] = 3,
        stride: int = 1,
        groups: int = 1,
        bias: bool = False,
    ) -> None:
        height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
        super().__init__(inputs, outputs, kernel, stride, (height // 2, width // 2), groups=groups, bias=bias)

    def reset_parameters(self) -> None:
        nn.init.kaiming_normal_(self.weight, nonlinearity="relu")
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        if is_thin_strided(self):
            return subsampled_conv(self, x)
        if fold := self.fold_for(x):
            bias = None if self.bias is None else self.bias.repeat(fold)
            return self.folded(x, fold, partial(F.conv2d, bias=bias, padding=(self.kernel_size[0] // 2, 1)))
        return super().forward(x)

    def fold_for(self, x: Tensor) -> int:
        """Return how many columns of these images to fold into one, or 0."""
        if self.fold_to and self._foldable():
            for fold in range(self.fold_to // self.out_channels, max(1, self.kernel_size[1] // 2 - 1), -1):
                # In bfloat16, oneDNN leaves some gradients unwritten on a map that is smaller than the filter.
                if x.shape[3] % fold == 0 and x.shape[3] >= 3 * fold and x.shape[2] >= self.kernel_size[0]:
                    return fold
        return 0

    def _foldable(self) -> bool:
        outputs, inputs, height, width = self.weight.shape
        as_built = (outputs, (height, width), (height // 2, width // 2)) == (
            self.out_channels,
            self.kernel_size,
            self.padding,
        )
        ordinary = self.stride == self.dilation == (1, 1) and self.groups == 1 and self.padding_mode == "zeros"
        return as_built and ordinary and width > 1 and width % 2 == 1 and inputs >= outputs

    def folded(self, x: Tensor, fold: int, convolve: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Return the output, from a padded convolution of the folded images with a filter that is 3 wide."""
        _, channels, height, width = x.shape
        # Output column q of a fold reads the input columns around it, out of three neighbouring folds. A product
        # with 0s and 1s is exact, and one launch where padding the filter for each q is `fold` of them.
        if (offsets := self.fold_offsets.get(fold)) is None:
            offsets = _fold_offsets(fold, self.kernel_size[1], self.weight)
            if not torch.compiler.is_compiling():
                self.fold_offsets[fold] = offsets
        with torch.autocast(x.device.type, enabled=False):
            kernel = torch.einsum("oiyk,qkxp->qoyxpi", self.weight, offsets)
        kernel = kernel.reshape(fold * self.out_channels, -1, 3, fold * channels).permute(0, 3, 1, 2)
        folded = x.permute(0, 2, 3, 1).reshape(-1, height, width // fold, fold * channels).permute(0, 3, 1, 2)
        y = convolve(folded, kernel)
        return y.permute(0, 2, 3, 1).reshape(-1, height, width, self.out_channels).permute(0, 3, 1, 2)


def _fold_offsets(fold: int, side: int, like: Tensor) -> Tensor:
    """Return fold x side x 3 x fold: 1 where output column q's tap k falls on column p of neighbouring fold x."""
    columns = torch.arange(3 * fold, device=like.device)
    reads = columns[:fold, None] + torch.arange(fold - side // 2, fold + side - side // 2, device=like.device)
    return (reads[:, :, None] == columns).to(like.dtype).unflatten(2, (3, fold))


def is_thin_strided(conv: nn.Conv2d) -> bool:
    """Return whether this is a thin, strided 1x1, in whose channels-last backward pass oneDNN corrupts the heap."""
    unpadded = conv.padding in ((0, 0), "valid")
    return conv.kernel_size == (1, 1) and conv.stride != (1, 1) and conv.in_channels // conv.groups < 16 and unpadded


def subsampled_conv(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """Return a strided 1x1 convolution's output, by dropping pixels first."""
    return F.conv2d(F.avg_pool2d(x, 1, conv.stride), conv.weight, conv.bias, groups=conv.groups)


def with_contiguous_input(block: nn.Module) -> nn.Module:
    """Return a user's block, which is from now on given N x C x H x W memory, so that it may call `view`."""
    vars(block)["needs_contiguous"] = True  # `accel.fast` leaves its layers alone
    block.register_forward_pre_hook(_contiguous)
    return block


def _contiguous(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(x.clone(memory_format=torch.contiguous_format) for x in inputs)


def norm_relu(channels: int) -> list[nn.Module]:
    """Return BatchNorm and ReLU."""
    return [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


def conv_norm_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Return a convolution, BatchNorm and ReLU."""
    return nn.Sequential(Conv(inputs, outputs, kernel, stride), *norm_relu(outputs))


class GlobalMean(nn.Module):
    """N x C x H x W to N x C."""

    def forward(self, x: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(x, 1).flatten(1)
