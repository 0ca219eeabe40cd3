"""How long every command takes, from a shell and from Python, on small and large inputs.

    python benchmarks/commands.py [--inputs 28px-10 224px-1000] [--run RUN]

An input is a folder of generated JPEGs, named by their side and their number of classes. The shell's seconds include
Python's start and the imports. Python's are those of the same call in a process that has made the imports. Each side
starts with an empty cache. With `--run`, a finished search is also read, and again with its trials multiplied to 2,000.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from report import multiply_run

import gatenas
from gatenas.files import write_yaml
from gatenas.hardware import cores, processor

INPUTS = {
    "28px-10": (28, 10, 300),
    "28px-1000": (28, 1000, 3),
    "224px-10": (224, 10, 100),
    "224px-1000": (224, 1000, 3),
}
"""Side, classes, and images in each."""
Call = tuple[str, list[Any], dict[str, Any]]


def write_images(root: Path, side: int, classes: int, each: int) -> None:
    """Write noisy copies of a smooth pattern for each class."""
    rng = np.random.default_rng(0)
    for label in range(classes):
        (folder := root / f"class{label}").mkdir(parents=True)
        pattern = rng.integers(40, 216, (7, 7, 3))
        for number in range(each):
            pixels = (pattern + rng.integers(-40, 41, pattern.shape)).astype(np.uint8)
            Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC).save(folder / f"{number}.jpg")


def on_images(images: Path, arch: Path) -> Iterator[Call]:
    yield "inspect", [images], {}
    yield "train", [images], {"arch": arch, "epochs": 1, "out": "model"}
    yield "evaluate", ["model", images], {}
    yield "predict", ["model", images], {}
    yield "prune", ["model"], {"keep": 1, "out": "pruned"}
    yield "export", ["model"], {"format": "onnx"}
    yield "export", ["model"], {"format": "pt2"}
    yield "export", ["model"], {"int8": True, "max_drop": 100}
    yield "report", ["model"], {}
    yield "compare", [images], {"arch": arch, "vary": "architecture.depth=1,2", "seeds": 1, "epochs": 0.2}


def on_run(run: Path) -> Iterator[Call]:
    yield "inspect", [run], {}
    yield "export", [run], {"top": 5}
    yield "report", [run], {}


def flags(options: dict[str, Any]) -> list[str]:
    return [f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}") for key, value in options.items()]


def measure(title: str, calls: list[Call], scratch: Path) -> None:
    """Print each call's seconds on both sides, each of which has a folder and a cache of its own."""
    print(f"{title:28} {'shell':>7} {'Python':>7}")
    homes = [Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2)]
    for name, arguments, options in calls:
        seconds = []
        for home in homes:
            os.environ["GATENAS_CACHE"] = str(home / "cache")
            with chdir(home):
                began = time.perf_counter()
                if home is homes[0]:
                    command = [sys.executable, "-m", "gatenas", name, *map(str, arguments), *flags(options)]
                    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                        sys.exit(done.stderr)
                else:
                    getattr(gatenas, name)(*arguments, **options)
                seconds.append(time.perf_counter() - began)
        kind = options.get("format") or ("int8" if "int8" in options else "")
        print(f"  {f'{name} {kind}':26} {seconds[0]:7.1f} {seconds[1]:7.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--inputs", nargs="*", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--run", type=Path, help="a finished search")
    args = parser.parse_args()
    for module in ("trainers.single", "models.export", "reports.page", "search.compare"):
        __import__(f"gatenas.{module}")
    print(f"Seconds on {cores()} cores of {processor()}")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        write_yaml(arch := scratch / "arch.yaml", {"architecture": {"width": 16, "depth": 1, "modules": 2}})
        for name in args.inputs:
            write_images(scratch / name, *INPUTS[name])
            measure(name, list(on_images(scratch / name, arch)), scratch)
        if args.run:
            measure("the run as it is", list(on_run(shutil.copytree(args.run, scratch / "run"))), scratch)
            multiply_run(args.run, scratch / "large", 2000)
            measure("2,000 trials", list(on_run(scratch / "large")), scratch)


if __name__ == "__main__":
    main()
