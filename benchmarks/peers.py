"""What gatenas is measured against: ordinary PyTorch loops, and searches made of them with Optuna.

They train the same networks, whose layers are plain `nn.Conv2d` until our trainer speeds them up. `speed.py` runs
this file as a whole process, which prints one JSON object.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from gatenas.accel.device import has_bf16, pick_device
from gatenas.accel.memory import keep_freed_memory
from gatenas.config import gather
from gatenas.hardware import cores
from gatenas.space.network import build

PADDING = 4
FINE_TUNING = {"batch_size": 32, "freeze": 3}
"""For both sides. The peer also leaves those stages, and every BatchNorm's statistics, as they are."""
Arrays = dict[str, np.ndarray]
Batch = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Form:
    """One way of writing the loop."""

    tuned: bool = False
    """Channels-last, a tuned allocator, bf16 if there is any; on a GPU also batch 512 and four trials at once."""
    resident: bool = False
    """Images stay on the device and are augmented there, without a DataLoader."""
    compiled: bool = False
    augment: bool = True

    def batch(self, device: torch.device) -> int:
        return 512 if self.tuned and device.type == "cuda" else 128

    def sharing(self, device: torch.device) -> int:
        return 4 if self.tuned and device.type == "cuda" else 1


FORMS = {
    "tutorial": Form(),
    "plain": Form(resident=True, augment=False),
    "tuned": Form(tuned=True),
    "tuned-resident": Form(tuned=True, resident=True),
    "tuned-compiled": Form(tuned=True, resident=True, compiled=True),
}


class Pictures(Dataset[tuple[Tensor, int]]):
    """Arrays behind PIL and torchvision's transforms, as in `torchvision.datasets.CIFAR10`."""

    def __init__(self, pixels: np.ndarray, labels: np.ndarray) -> None:
        from torchvision import transforms

        self.pixels, self.labels = pixels, labels
        crop = transforms.RandomCrop(pixels.shape[1:3], PADDING)
        self.transform = transforms.Compose([crop, transforms.RandomHorizontalFlip(), transforms.ToTensor()])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index].squeeze())), int(self.labels[index])


def crop_and_flip(pixels: Tensor) -> Tensor:
    """Augment N x H x W x C images, each in its own way, with one gather."""
    count, height, width, _ = pixels.shape
    with pixels.device:
        top, left = torch.randint(2 * PADDING + 1, (2, count, 1))
        rows, columns = top + torch.arange(height), left + torch.arange(width)
        columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
        image = torch.arange(count)[:, None, None]
    return F.pad(pixels, (0, 0, *[PADDING] * 4))[image, rows[:, :, None], columns[:, None, :]]


class Loop:
    """SGD with momentum on one network, under a one-cycle schedule or that of the MAMS-CNN paper."""

    def __init__(
        self, form: Form, arch: Any, arrays: Arrays, device: torch.device, epochs: int, paper: bool = False
    ) -> None:
        torch.backends.cudnn.benchmark = True
        if form.tuned:
            keep_freed_memory()  # what PyTorch's tuning guide gets from jemalloc or tcmalloc
        spec = gather(arch).architecture
        self.form, self.arrays, self.device = form, arrays, device
        self.layout = torch.channels_last if form.tuned else torch.contiguous_format
        self.autocast = torch.autocast(device.type, torch.bfloat16, enabled=form.tuned and has_bf16(device))
        count, height, width, channels = arrays["x_train"].shape
        self.batch = min(FINE_TUNING["batch_size"] if spec.fine_tuned else form.batch(device), count)
        self.epoch_steps = count // self.batch

        network = build(spec, (channels, height, width), int(arrays["y_train"].max()) + 1, weights=True)
        sample = torch.tensor(arrays["x_train"][:1000]).flatten(0, 2) / 255
        network.mean[0, :, 0, 0], network.std[0, :, 0, 0] = sample.mean(0), sample.std(0)
        self.network: nn.Module = network.to(device, memory_format=self.layout)  # type: ignore[call-overload]
        self.forward = torch.compile(self.network) if form.compiled else self.network

        rate, steps = 0.1 * self.batch / 128, epochs * self.epoch_steps
        decay = 1e-4 if paper else 5e-4
        self.optimiser: torch.optim.Optimizer
        if spec.fine_tuned:
            nn.ModuleList(network.pretrained_layers(FINE_TUNING["freeze"])).requires_grad_(False)
            rate, learning = 2e-4, [weight for weight in network.eval().parameters() if weight.requires_grad]
            self.optimiser = torch.optim.AdamW(learning, rate, fused=True)
        else:
            self.optimiser = torch.optim.SGD(
                network.parameters(), rate, 0.9, weight_decay=decay, fused=form.tuned or None
            )
        self.schedule = (
            torch.optim.lr_scheduler.MultiStepLR(self.optimiser, [steps // 2, steps * 3 // 4])
            if paper
            else torch.optim.lr_scheduler.OneCycleLR(self.optimiser, rate, total_steps=steps + 1)
        )
        self.batches = self._resident() if form.resident else self._loaded()

    def _loaded(self) -> Iterator[Batch]:
        cuda = self.device.type == "cuda"
        helpers = max(1, min(8, cores() // self.form.sharing(self.device) - 1)) if cuda else 0
        loader = DataLoader(
            Pictures(self.arrays["x_train"], self.arrays["y_train"]),
            self.batch,
            shuffle=True,
            drop_last=True,
            num_workers=helpers,
            pin_memory=cuda,
            persistent_workers=cuda,
        )
        while True:
            for images, labels in loader:
                yield images.to(self.device, non_blocking=True), labels.to(self.device, non_blocking=True)

    def _resident(self) -> Iterator[Batch]:
        pixels, labels = (torch.tensor(self.arrays[name], device=self.device) for name in ("x_train", "y_train"))
        while True:
            for rows in torch.randperm(len(labels), device=self.device).split(self.batch)[: self.epoch_steps]:
                chosen = crop_and_flip(pixels[rows]) if self.form.augment else pixels[rows]
                yield chosen.permute(0, 3, 1, 2) / 255, labels[rows]

    def _laid_out(self, images: Tensor) -> Tensor:
        return images.clone(memory_format=self.layout)  # `contiguous` would leave grey images as they are

    def step(self) -> None:
        images, labels = next(self.batches)
        with self.autocast:
            loss = F.cross_entropy(self.forward(self._laid_out(images)), labels)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.schedule.step()

    def epoch(self) -> None:
        self.network.train()
        for _ in range(self.epoch_steps):
            self.step()

    @torch.inference_mode()
    def accuracy(self, split: str) -> float:
        self.network.eval()
        pixels = torch.tensor(self.arrays[f"x_{split}"], device=self.device).permute(0, 3, 1, 2)
        with self.autocast:
            answers = [self.network(self._laid_out(part / 255)).argmax(1) for part in pixels.split(self.batch)]
        return float((torch.cat(answers).cpu().numpy() == self.arrays[f"y_{split}"]).mean())


def train(form: Form, arch: str, arrays: Arrays, device: torch.device, epochs: int) -> dict[str, Any]:
    """Train one network, and score it once."""
    loop = Loop(form, arch, arrays, device, epochs)
    for _ in range(epochs):
        loop.epoch()
    return {"val_accuracy": loop.accuracy("val"), "test_accuracy": loop.accuracy("test")}


def reach(form: Form, arch: str, arrays: Arrays, device: torch.device, epochs: int, target: float) -> dict[str, Any]:
    """Follow the paper's recipe until validation accuracy reaches `target`, or the recipe ends."""
    loop = Loop(form, arch, arrays, device, epochs, paper=True)
    accuracy, done = 0.0, 0
    while accuracy < target and done < epochs:
        loop.epoch()
        accuracy, done = loop.accuracy("val"), done + 1
    return {"epochs": done, "val_accuracy": accuracy, "test_accuracy": loop.accuracy("test")}


def search(form: Form, archs: list[str], arrays: Arrays, device: torch.device, epochs: int) -> dict[str, Any]:
    """Train each network as a trial of a plain Optuna study. On a GPU, four run at once in threads."""
    import optuna

    def objective(trial: optuna.Trial) -> float:
        loop = Loop(form, trial.suggest_categorical("arch", archs), arrays, device, epochs)
        for _ in range(epochs):
            loop.epoch()
        return loop.accuracy("val")

    if form.compiled:
        torch._dynamo.config.recompile_limit = len(archs)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize")
    for arch in archs:
        study.enqueue_trial({"arch": arch})
    study.optimize(objective, len(archs), n_jobs=1 if form.compiled else form.sharing(device))
    return {"val_accuracy": float(np.mean([trial.value or 0 for trial in study.trials]))}


class Files(Dataset[Tensor]):
    """A folder's pictures, at a model's size."""

    def __init__(self, paths: list[Path], shape: tuple[int, int, int]) -> None:
        self.paths, self.shape = paths, shape

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor:
        channels, height, width = self.shape
        picture = Image.open(self.paths[index]).convert("L" if channels == 1 else "RGB")
        return torch.tensor(np.atleast_3d(np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))))


@torch.inference_mode()
def predict(model_folder: Path, folder: Path) -> dict[str, Any]:
    """Label a folder's images in channels-last batches from a DataLoader."""
    from gatenas.deploy.model import load

    model, paths = load(model_folder), sorted(folder.iterdir())
    network = model.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    loader = DataLoader(Files(paths, model.card.shape), batch_size=128)
    best, labels = torch.cat([network(pixels.permute(0, 3, 1, 2) / 255) for pixels in loader]).softmax(1).max(1)
    rows = zip(paths, labels.tolist(), best.tolist(), strict=True)
    return {
        "predictions": [{"path": str(path), "label": model.card.classes[k], "probability": p} for path, k, p in rows]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["train", "reach", "search", "predict"])
    parser.add_argument("data", type=Path, help="an .npz with train, val and test splits, or for predict a folder")
    parser.add_argument("--arch", action="append", help="a preset or a file; once for each trial of a search")
    parser.add_argument("--form", choices=FORMS, default="tutorial")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--target", type=float, default=0.93)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--device")
    args = parser.parse_args()
    if args.task == "predict":
        result = predict(args.model, args.data)
    else:
        form, setting = FORMS[args.form], (dict(np.load(args.data)), pick_device(args.device), args.epochs)
        if args.task == "search":
            result = search(form, args.arch, *setting)
        elif args.task == "reach":
            result = reach(form, args.arch[0], *setting, args.target)
        else:
            result = train(form, args.arch[0], *setting)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
