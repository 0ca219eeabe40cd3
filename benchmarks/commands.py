"""How long every command takes, from a shell and from Python, on small and large inputs.

    python benchmarks/commands.py [--inputs small 224px-1000] [--only prune "export int8"] [--run RUN]

An input is a folder of generated JPEGs. The shell's seconds include Python's start and the imports. Python's are those
of the same call in one process that has imported torch and timm. Each side starts with an empty cache, and `train`
always runs, since later commands need its model. With `--run`, a finished search is also read, and again with its
trials multiplied to 2,000.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from PIL import Image
from report import multiply_run

import gatenas
from gatenas.files import write_yaml
from gatenas.hardware import cores, processor

INPUTS = {"small": (32, 10, 100), "large": (32, 10, 1000), "224px-10": (224, 10, 100), "224px-1000": (224, 1000, 3)}
"""Side, classes, and images in each."""
IMPORTED = "mobilenetv3_small_100"


class Call(NamedTuple):
    """A command, whose name is the first word of `title`. `options` are both its flags and its keywords."""

    title: str
    arguments: list[str | Path]
    options: dict[str, Any]

    def from_shell(self) -> None:
        flags = [
            f"--{key.replace('_', '-')}" + f"={value}" * (value is not True) for key, value in self.options.items()
        ]
        command = [sys.executable, "-m", "gatenas", self.title.split()[0], *map(str, self.arguments), *flags]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise gatenas.GatenasError(done.stderr.strip().splitlines()[-1])

    def from_python(self) -> None:
        name = self.title.split()[0]
        getattr(gatenas, {"import": "import_model", "search": "run_search"}.get(name, name))(
            *self.arguments, **self.options
        )


def write_images(root: Path, side: int, classes: int, each: int) -> None:
    """Write noisy copies of a smooth pattern for each class."""
    rng = np.random.default_rng(0)
    for label in range(classes):
        (folder := root / f"class{label}").mkdir(parents=True)
        pattern = rng.integers(40, 216, (7, 7, 3))
        for number in range(each):
            pixels = (pattern + rng.integers(-40, 41, pattern.shape)).astype(np.uint8)
            Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC).save(folder / f"{number}.jpg")


def on_images(images: Path, arch: Path, checkpoint: Path, side: int) -> Iterator[Call]:
    yield Call("audit", [images], {})
    yield Call("inspect", [images], {})
    yield Call("train", [images], {"arch": arch, "epochs": 1, "out": "model"})
    yield Call("evaluate", ["model", images], {})
    yield Call("prune", ["model"], {"max_params": "40k", "out": "pruned"})
    yield Call("export onnx", ["model"], {"format": "onnx"})
    yield Call("export pt2", ["model"], {"format": "pt2"})
    yield Call("export int8", ["model"], {"int8": True})
    yield Call("export litert", ["model"], {"format": "litert"})
    yield Call("predict one", ["model", images / "class0" / "0.jpg"], {})
    yield Call("predict all", ["model", images], {})
    yield Call("report", ["model"], {})
    yield Call("import", [checkpoint], {"arch": f"timm:{IMPORTED}", "data": images, "size": side, "out": "imported"})
    yield Call("compare", [images], {"arch": arch, "vary": "architecture.depth=1,2", "seeds": 1, "epochs": 0.2})
    yield Call("search survey", [images], {"survey": True, "time": "10s"})


def on_run(run: Path) -> Iterator[Call]:
    yield Call("inspect", [run], {})
    yield Call("export config", [run], {"top": 5})
    yield Call("report", [run], {})


def measure(title: str, calls: Iterable[Call], only: list[str] | None, scratch: Path) -> None:
    """Print each call's seconds on both sides, each of which has a folder and a cache of its own."""
    print(f"{title:28} {'shell':>7} {'Python':>7}")
    homes = [Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2)]
    for call in calls:
        if only and call.title not in ("train", *only):
            continue
        cells = []
        for home, side in zip(homes, (call.from_shell, call.from_python), strict=True):
            os.environ["GATENAS_CACHE"] = str(home / "cache")
            with chdir(home):
                began = time.perf_counter()
                try:
                    side()
                    cells.append(f"{time.perf_counter() - began:7.2f}")
                except gatenas.GatenasError as error:
                    cells.append(f"failed: {error}")
        print(f"  {call.title:26}", *cells, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--inputs", nargs="*", choices=INPUTS, default=["small", "large"])
    parser.add_argument("--only", nargs="+", help="rows of the table")
    parser.add_argument("--run", type=Path, help="a finished search")
    args = parser.parse_args()
    print(f"Seconds on {cores()} cores of {processor()}")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        write_yaml(arch := scratch / "arch.yaml", {"architecture": {"width": 16, "depth": 1}})
        for name in args.inputs:
            side, classes, _ = INPUTS[name]
            write_images(scratch / name, *INPUTS[name])
            torch.save(timm.create_model(IMPORTED, num_classes=classes).state_dict(), checkpoint := scratch / "net.pth")
            measure(name, on_images(scratch / name, arch, checkpoint, side), args.only, scratch)
        if args.run:
            measure("the run as it is", on_run(shutil.copytree(args.run, scratch / "run")), args.only, scratch)
            multiply_run(args.run, scratch / "multiplied", 2000)
            measure("2,000 trials", on_run(scratch / "multiplied"), args.only, scratch)


if __name__ == "__main__":
    main()
