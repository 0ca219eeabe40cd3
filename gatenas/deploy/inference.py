"""Running a network over images, in float32 and without gradients."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from gatenas.data.images import Split
from gatenas.space.gate import Votes
from gatenas.space.network import Network, inner_shape
from gatenas.space.recipe import Metric
from gatenas.space.spec import Shape


def as_input(pixels: NDArray[np.uint8] | Tensor, device: torch.device | None = None) -> Tensor:
    """Turn N x H x W x C bytes into channels-last N x C x H x W floats in 0..1."""
    return (torch.as_tensor(pixels, device=device) / 255).permute(0, 3, 1, 2)


def resized(pixels: NDArray[np.uint8], shape: Shape) -> NDArray[np.uint8]:
    """Resize N x H x W x C bytes to `shape`, as Pillow would."""
    if pixels.shape[1:3] == shape[1:]:
        return pixels
    images = F.interpolate(torch.as_tensor(pixels).permute(0, 3, 1, 2), shape[1:], mode="bilinear", antialias=True)
    return images.permute(0, 2, 3, 1).numpy()


def as_native_input(pixels: NDArray[np.uint8], shape: Shape) -> Tensor:
    """Turn bytes of any size into the input of a network that takes `shape`."""
    return as_input(resized(pixels, shape))


def at_native_size(network: Network) -> Network:
    """Return a network on the same weights that takes images at the size that its trunk sees."""
    native = copy.copy(network)
    native.shape = inner_shape(network.spec, network.shape)
    if not network.spec.modules_differ:  # of those, the smaller ones still resize
        native.spec = network.spec.changed(image_size=None)
    return native


def batch_size(network: Network) -> int:
    """Return a batch size at which activations stay in a CPU's cache, or keep a GPU busy."""
    _, height, width = inner_shape(network.spec, network.shape)
    on_cpu = 2**17 if network.spec.from_scratch or network.spec.user_defined else 2**20  # their stems halve the image
    pixels = on_cpu if network.mean.device.type == "cpu" else 2**21
    return max(4, min(2048, pixels // (height * width * network.spec.views) // 8 * 8))


def batches(network: Network, split: Split) -> Iterator[Tensor]:
    """Yield a split's images in order, at the size of the network's input and on its device."""
    size = batch_size(network)
    for start in range(0, len(split), size):
        yield as_input(resized(split.take(slice(start, start + size)), network.shape), network.mean.device)


@torch.no_grad()
def collect_votes(network: Network, split: Split, modules: list[int] | None = None) -> Votes:
    """Return, on the CPU, what each module says about each image. The network is left in evaluation mode."""
    network.eval()
    votes = [network.vote(images, modules) for images in batches(network, split)]
    logits, gates = torch.cat([v.logits for v in votes], 1), torch.cat([v.gates for v in votes], 1)
    return Votes(logits.cpu(), gates.cpu(), network.spec.gate)


def score(logits: Tensor, labels: NDArray[np.int64], metric: Metric | None = "accuracy") -> float:
    """Return accuracy, or its mean over the classes that are present."""
    correct = logits.argmax(1).numpy() == labels
    if metric != "balanced_accuracy":
        return float(correct.mean())
    counts = np.bincount(labels)
    return float((np.bincount(labels, correct)[counts > 0] / counts[counts > 0]).mean())
