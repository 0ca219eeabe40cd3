"""What a user would do instead of a search, with the trunk and image size of the search's own baseline.

    python benchmarks/search_peers.py probe RUN       # frozen features and scikit-learn's logistic regression
    python benchmarks/search_peers.py finetune RUN    # plain PyTorch, for as many seconds as RUN took

gatenas reads the images and builds the timm trunk, so that both sides have the same pixels and test images. The peers
train on the validation images too, and spend nothing on choosing the trunk, on exporting or on a report.
"""

import argparse
import copy
import json
import math
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor, nn
from torchvision.transforms import v2

from gatenas.accel.device import has_bf16, pick_device
from gatenas.accel.memory import keep_freed_memory
from gatenas.config import gather
from gatenas.data.loading import load
from gatenas.runs.folder import CONFIG, read_summary
from gatenas.space.network import Network, build
from gatenas.space.spec import Architecture

STARTED = time.monotonic() - (time.time() - psutil.Process().create_time())
DEVICE = pick_device(None)
AUTOCAST = torch.autocast(DEVICE.type, torch.bfloat16, enabled=has_bf16(DEVICE))
BATCH = 32
MARKS = (15, 20, 30, 45, 60, 90, 120, 180, 300)
"""With `--curve`, the weights at so many seconds from the start are scored too, once the clock has stopped."""


def as_floats(pixels: Tensor) -> Tensor:
    return (pixels.to(DEVICE) / 255).contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def outputs(network: nn.Module, pixels: Tensor) -> Tensor:
    with AUTOCAST:
        return torch.cat([network.eval()(as_floats(batch)).float().cpu() for batch in pixels.split(16)])


def probe(network: Network, pixels: Tensor, labels: Tensor, test: Tensor) -> Tensor:
    """Logistic regression on the last layer's features, its penalty chosen by cross-validation."""
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    warnings.filterwarnings("ignore", category=FutureWarning, module="sklearn")
    network.branches[0].head = nn.Identity()
    classifier = make_pipeline(StandardScaler(), LogisticRegressionCV(Cs=[0.001, 0.01, 0.1, 1], cv=3, max_iter=300))
    classifier.fit(outputs(network, pixels).numpy(), labels.numpy())
    return torch.as_tensor(classifier.predict(outputs(network, test).numpy()))


def finetune(
    network: Network, pixels: Tensor, labels: Tensor, test: Tensor, ends: float, lr: float, snapshots: dict
) -> Tensor:
    """Channels-last, bfloat16, fused AdamW, a cosine schedule by the clock, crops, flips, early stages frozen."""
    stages = network.spec.stages or 8
    nn.ModuleList(network.pretrained_layers(min(3, stages - 2))).requires_grad_(False)
    head = list(network.branches[0].head.parameters())
    trunk = [weight for weight in network.inherited_parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW([{"params": trunk}, {"params": head}], lr, weight_decay=0.05, fused=True)
    height, width = pixels.shape[2:]
    aspect = (0.8 * width / height, 1.25 * width / height)
    vary = v2.Compose([v2.RandomResizedCrop((height, width), (0.5, 1), aspect), v2.RandomHorizontalFlip()])
    began = time.monotonic()
    outputs(network, test[:64])  # in evaluation mode from here on, so BatchNorm keeps its pretrained statistics
    ends -= (time.monotonic() - began) * len(test) / 64
    began, seen = time.monotonic(), 0
    while True:
        for rows in torch.randperm(len(pixels)).split(BATCH):
            if (progress := (time.monotonic() - began) / (ends - began)) >= 1:
                print(f"{seen / len(pixels):.1f} epochs")
                return outputs(network, test).argmax(1)
            rate = lr * min(1, progress / 0.05) * (1 + math.cos(math.pi * progress)) / 2
            optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = rate, 10 * rate
            with AUTOCAST:
                logits = network(as_floats(torch.stack([vary(image) for image in pixels[rows]])))
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, labels[rows].to(DEVICE), label_smoothing=0.1).backward()
            optimizer.step()
            seen += len(rows)
            mark = max((one for one in MARKS if one <= time.monotonic() - STARTED), default=0)
            if mark and mark not in snapshots:
                snapshots[mark] = copy.deepcopy(network.state_dict())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", choices=["probe", "finetune"])
    parser.add_argument("run", type=Path)
    parser.add_argument("--lr", type=float, default=3e-4, help="of the trunk. The head's is ten times that")
    parser.add_argument("--seconds", type=float, help="by default, as many as the run took")
    parser.add_argument("--curve", action="store_true", help="also score the fine-tune along the way")
    parser.add_argument("--winner", action="store_true", help="take the winner's trunk and image size instead")
    options = parser.parse_args()
    keep_freed_memory()  # as jemalloc would
    summary = read_summary(options.run)
    images = load(None, gather(config=options.run / CONFIG).data)
    assert images.test is not None, "the data has no test images"
    spec = Architecture.parse(summary["baseline"]["architecture"])
    if options.winner:
        spec = Architecture.parse(summary["best"]["architecture"]).changed(taps=False)
    assert spec.fine_tuned, "the run's baseline has no pretrained weights: use `gatenas compare RUN`"

    torch.manual_seed(summary["seed"])
    network = build(spec, images.shape, len(images.classes), weights=True)
    network.normalize()
    network.to(DEVICE, memory_format=torch.channels_last)
    pixels, test = (
        torch.as_tensor(np.concatenate([split.take(slice(None)) for split in splits])).permute(0, 3, 1, 2)
        for splits in ([images.train, images.val], [images.test])
    )
    labels = torch.as_tensor(np.concatenate([images.train.labels, images.val.labels]))
    snapshots: dict = {}
    if options.peer == "probe":
        answers = probe(network, pixels, labels, test)
    else:
        ends = STARTED + (options.seconds or summary["seconds"])
        answers = finetune(network, pixels, labels, test, ends, options.lr, snapshots)
    accuracy, seconds = float((answers.numpy() == images.test.labels).mean()), round(time.monotonic() - STARTED, 1)
    result = {"peer": options.peer, "network": spec.label, "test_accuracy": accuracy, "seconds": seconds}
    for mark, weights in snapshots.items() if options.curve else ():
        network.load_state_dict(weights)
        correct = outputs(network, test).argmax(1).numpy() == images.test.labels
        result.setdefault("curve", []).append([mark, float(correct.mean())])
    print(json.dumps(result))


if __name__ == "__main__":
    main()
