"""Augmentation of a whole batch on its device, from random numbers that were drawn beforehand."""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from gatenas.deploy.inference import as_input
from gatenas.space.recipe import Recipe

DRAWS = 11
"""Uniform random numbers for each image: flip, zoom, two offsets, the cutout's centre, aspect, tilt, and light."""
SHIFT = 1 / 8
SMALLEST_ZOOM = 0.65
ASPECT, TILT, LIGHT = 0.15, 0.2, 0.2


def only_flips(recipe: Recipe) -> bool:
    """Return whether `augment` gives each image as it is or mirrored, and in no other way."""
    return recipe.crop == "none" and not recipe.cutout


def flipped(draws: Tensor, recipe: Recipe) -> Tensor:
    """Return which images `augment` mirrors."""
    return draws[:, 0] < (0.5 if recipe.flip else 0)


def augment(pixels: Tensor, draws: Tensor, recipe: Recipe) -> Tensor:
    """Turn N x H x W x C bytes into the network's input."""
    count, height, width, channels = pixels.shape
    zoom, down, right, cut_down, cut_right = draws[:, 1:6, None].unbind(1)
    rows, columns = torch.arange(height, device=pixels.device), torch.arange(width, device=pixels.device)
    if recipe.flip:
        pixels = torch.where(flipped(draws, recipe)[:, None, None, None], pixels.flip(2), pixels)
    if recipe.crop == "shift":
        pad_y, pad_x = round(height * SHIFT), round(width * SHIFT)
        padded = F.pad(pixels.flatten(2), (pad_x * channels, pad_x * channels, pad_y, pad_y))
        windows = padded.unfold(1, height, 1).unfold(2, width * channels, channels)  # so that whole rows are copied
        y, x = (down[:, 0] * (2 * pad_y + 1)).long(), (right[:, 0] * (2 * pad_x + 1)).long()
        pixels = windows[torch.arange(count, device=pixels.device), y, x].reshape(pixels.shape)
    if recipe.cutout:
        inside_y = (rows - cut_down * height).abs() < recipe.cutout * height / 2
        inside_x = (columns - cut_right * width).abs() < recipe.cutout * width / 2
        pixels = pixels.masked_fill(inside_y[:, :, None, None] & inside_x[:, None, :, None], 127)
    images = as_input(pixels)
    if recipe.crop in ("zoom", "photo"):
        aspect, tilt, *light = (2 * draws[:, 6:, None, None] - 1).unbind(1)
        if recipe.crop == "photo":
            images = _colour_jitter(images, *(1 + LIGHT * change[:, None] for change in light))
        else:
            aspect = tilt = torch.zeros_like(tilt)
        images = _affine_crop(
            images, zoom[:, None], down[:, None], right[:, None], (ASPECT * aspect).exp(), TILT * tilt
        )
    return images


def _colour_jitter(images: Tensor, saturation: Tensor, contrast: Tensor, brightness: Tensor) -> Tensor:
    grey = reduce(torch.add, images.split(1, 1)) / images.shape[1]  # a mean over so short an axis is far slower
    base = grey * (contrast * (1 - saturation)) + grey.mean((2, 3), keepdim=True) * (1 - contrast)
    return torch.addcmul(base * brightness, images, saturation * contrast * brightness).clamp_(0, 1)


def _affine_crop(images: Tensor, zoom: Tensor, down: Tensor, right: Tensor, aspect: Tensor, angle: Tensor) -> Tensor:
    """Fill the frame with a window of each image. Every other argument is N x 1 x 1."""
    height, width = images.shape[2:]
    side = SMALLEST_ZOOM + (1 - SMALLEST_ZOOM) * zoom
    tall, wide = (side / aspect).clamp(max=1), (side * aspect).clamp(max=1)
    y = tall * ((2 * torch.arange(height, device=images.device)[:, None] + 1) / height - 1)
    x = wide * ((2 * torch.arange(width, device=images.device) + 1) / width - 1)
    across = (x * angle.cos() + (1 - wide) * (2 * right - 1)) - y * (angle.sin() * height / width)
    along = (y * angle.cos() + (1 - tall) * (2 * down - 1)) + x * (angle.sin() * width / height)
    return F.grid_sample(images, torch.stack([across, along], 3), padding_mode="reflection", align_corners=False)
