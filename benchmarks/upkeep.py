"""Adding a class with `train --from`, against training on every class from the start.

    python benchmarks/upkeep.py flowers
    python benchmarks/upkeep.py flowers --arch scratch --size 32 --epochs 20 --held-back tulips --seeds 0

The folder has train/ and test/, with a folder for each class. For each seed, a model is trained without one class and
then given it. The peer trains on all the classes, with the same recipe and test images. Seconds are this process's
CPU time from decoded images to a saved and scored model; decoding is done first, and is the same for all.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import fmean

import gatenas
from gatenas import hardware
from gatenas.data.loading import load
from gatenas.data.options import DataOptions

PRETRAINED = {"flip": True, "crop": "photo"}
SETTINGS = {
    "large": {"architecture": {"trunk": "timm:mobilenetv3_large_100.ra_in1k"}, "recipe": PRETRAINED},
    "small": {"architecture": {"trunk": "timm:mobilenetv3_small_100.lamb_in1k"}, "recipe": PRETRAINED},
    "scratch": {"architecture": {"trunk": "resnet", "depth": 1}, "recipe": {"flip": True, "crop": "shift"}},
}


def link(source: Path, target: Path, classes: list[str]) -> None:
    """Make `target` a data set with these classes of `source`."""
    for split in ("train", "test"):
        (target / split).mkdir(parents=True, exist_ok=True)
        for name in classes:
            (target / split / name).symlink_to((source / split / name).resolve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arch", choices=SETTINGS, default="small")
    parser.add_argument("--size", type=int, default=96)
    parser.add_argument("--epochs", type=float, default=10)
    parser.add_argument("--held-back", help="The class that comes later. By default each in turn, one for each seed.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    classes = sorted(path.name for path in (args.folder / "train").iterdir() if path.is_dir())
    first = SETTINGS[args.arch] | {"data": {"size": [args.size] * 2}}
    rows = []
    for seed in args.seeds:
        later = args.held_back or classes[-1 - seed % len(classes)]
        with tempfile.TemporaryDirectory() as scratch:
            work = Path(scratch)
            link(args.folder, work / "before", [name for name in classes if name != later])
            link(args.folder, work / "after", classes)
            for name in ("before", "after"):  # decodes the images
                load(work / name, DataOptions.parse(first["data"]))
            if not rows:  # imports, and compiles the kernels
                gatenas.train(work / "before", config=first, epochs=0.05, out=work / "warm-up")
            runs = {
                "first": {"data": work / "before", "config": first, "epochs": args.epochs},
                "continued": {"data": work / "after", "start": work / "first"},
                "afresh": {"data": work / "after", "config": first, "epochs": args.epochs},
            }
            row = {}
            for name, settings in runs.items():
                began = time.process_time()
                result = gatenas.train(**settings, seed=seed, out=work / name)
                row |= {f"{name} s": time.process_time() - began, f"{name} %": 100 * result.test_accuracy}
        rows.append(row)
        print(
            f"seed {seed}, adding {later}: " + ", ".join(f"{key} {value:.1f}" for key, value in row.items()), flush=True
        )
    mean = {key: fmean(row[key] for row in rows) for key in rows[0]}
    print(
        f"Test accuracy {mean['continued %']:.2f}% against {mean['afresh %']:.2f}% afresh, in "
        f"{mean['continued s'] / mean['first s']:.0%} of the first training's time. {hardware.processor()}"
    )


if __name__ == "__main__":
    main()
