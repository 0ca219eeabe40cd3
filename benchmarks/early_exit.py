"""Early exit on modules that differ, against single networks of the same mean latency.

    python benchmarks/early_exit.py flowers

A cheap module and a costly one are trained under one gate, and `prune --early-exit` sets the threshold. Each trunk is
then trained alone, with the same recipe, at the largest image size that is no slower than the cascade's mean.
Latency is that of the exported file in ONNX Runtime, on one thread and one test image at a time.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import gatenas
from gatenas import hardware
from gatenas.data.images import Images
from gatenas.data.loading import load
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import as_input
from gatenas.deploy.targets import get_target
from gatenas.space.limits import Limits
from gatenas.space.network import build
from gatenas.text import percent

SMALL, LARGE = "timm:mobilenetv3_small_100.lamb_in1k", "timm:mobilenetv3_large_100.ra_in1k"
SIZES = range(32, 257, 8)
TIMED_IMAGES = 200


def report(name: str, model: Any, images: Images) -> float:
    """Print a model's accuracies and mean latency, and return the latency."""
    file = Path(gatenas.export(model, "onnx", data=images).path)
    timed = (images.test or images.val).subset(TIMED_IMAGES)
    mean_ms = get_target("onnx").latency_ms(file.read_bytes(), as_input(timed.take(slice(None))))
    accuracies = f"validation {percent(model.val_accuracy)}, test {percent(model.test_accuracy)}"
    print(f"{name} ({model.label}): {mean_ms:.2f} ms, {accuracies}", flush=True)
    return mean_ms


def largest_size(trunk: str, images: Images, most_ms: float) -> int:
    """Bisect for the largest image size at which a trunk takes at most this long."""
    low, high = 0, len(SIZES) - 1
    while low < high:
        middle = (low + high + 1) // 2
        spec = gatenas.Architecture(trunk=trunk, image_size=SIZES[middle])
        fits = CostMeter(Limits()).latency_ms(build(spec, images.shape, len(images.classes))) <= most_ms
        low, high = (middle, high) if fits else (low, middle - 1)
    return SIZES[low]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--cheap", nargs=2, default=(SMALL, 112), metavar=("TRUNK", "SIZE"))
    parser.add_argument("--costly", nargs=2, default=(LARGE, 160), metavar=("TRUNK", "SIZE"))
    parser.add_argument("--epochs", type=float, default=2)
    parser.add_argument("--max-drop", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    images = load(args.data)
    modules = [{"trunk": trunk, "image_size": int(size)} for trunk, size in (args.cheap, args.costly)]
    print(hardware.processor())
    with tempfile.TemporaryDirectory() as folder:

        def train(arch: dict[str, Any], name: str) -> Any:
            return gatenas.train(images, arch, epochs=args.epochs, seed=args.seed, out=Path(folder, name))

        both = train({"modules": modules}, "both")
        report("Both modules", both, images)
        cascade = gatenas.prune(both, images, early_exit=True, max_drop=args.max_drop, out=Path(folder, "cascade"))
        mean_ms = report("Early exit", cascade, images)
        for number, trunk in enumerate(dict.fromkeys(module["trunk"] for module in modules)):
            single = train({"trunk": trunk, "image_size": largest_size(trunk, images, mean_ms)}, f"single-{number}")
            report("Single", single, images)


if __name__ == "__main__":
    main()
