"""How much faster gatenas is than the peers in `peers.py`, with both run by this one command.

    python benchmarks/speed.py throughput   # training images a second, once warmed up
    python benchmarks/speed.py finetune --data flowers   # the same for pretrained trunks, with the same layers frozen
    python benchmarks/speed.py busy         # our throughput with one core kept busy, against an idle machine
    python benchmarks/speed.py trials       # a fixed list of 24 short trials, whole command, cold caches
    python benchmarks/speed.py search --data flowers   # time to an accuracy within 5 ms, against a timm fine-tune
    python benchmarks/speed.py target       # time to an accuracy, against the paper's recipe in the tutorial loop
    python benchmarks/speed.py train        # the whole train command, against a plain fp32 loop
    python benchmarks/speed.py predict      # predict on a folder on the CPU, against a batched DataLoader loop

On a GPU the defaults are full size, on CIFAR-10. On a CPU they use the sample, and all but `train`, which runs
at its own default length, are cut to a few minutes.
A figure is the median of the repeats, with their range in brackets. Ratios are taken repeat by repeat.
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peers import FORMS
from PIL import Image
from speed_throughput import CACHED, OURS, training

from gatenas.accel.device import describe, pick_device
from gatenas.accel.threads import WINDOW_SECONDS
from gatenas.config import gather
from gatenas.data.loading import load
from gatenas.files import write_yaml
from gatenas.hardware import cores
from gatenas.text import percent

GATENAS = ("-m", "gatenas")
PEERS = (Path(__file__).with_name("peers.py"),)
SEARCH_PEERS = Path(__file__).with_name("search_peers.py")
TUNED = ["tuned", "tuned-resident", "tuned-compiled"]
NAMED: dict[str, dict[str, Any]] = {
    "resnet8": {"width": 16, "depth": 1},
    "mobilenetv3-large": {"trunk": "timm:mobilenetv3_large_100.ra_in1k", "image_size": 160},
    "efficientnet-b0": {"trunk": "timm:efficientnet_b0.ra_in1k", "image_size": 160},
}
LATENCY_MS = 5
NETWORKS = ["resnet32", "dams-a4", "dams-b4", "resnet8"]
BLOCKS = [("none", "A"), ("se", "A"), ("res2", "A"), ("dams", "A"), ("ams", "B"), ("mams", "B")]
TRIALS = [
    {"width": width, "depth": depth, "attention": attention, "structure": structure}
    for width, depth, (attention, structure) in itertools.product((16, 32), (1, 2), BLOCKS)
]

DEFAULTS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {  # on a GPU, and what differs on a CPU
    "throughput": (
        {"networks": NETWORKS, "forms": ["tutorial", *TUNED], "seconds": 5.0},
        {"forms": TUNED[1:], "seconds": 1.5, "images": 1024},
    ),
    "finetune": ({"networks": list(NAMED)[1:], "forms": TUNED[1:], "seconds": 1.5}, {"images": 128}),
    "busy": ({"networks": ["resnet32", "mobilenetv3-large"], "seconds": 2.0, "images": 1024}, {}),
    "trials": (
        {"forms": TUNED, "epochs": 3, "count": len(TRIALS), "repeats": 1},
        {"forms": ["tuned-resident"], "images": 256, "epochs": 1},
    ),
    "search": ({"target": 0.93, "ladder": [60, 120, 240, 480], "repeats": 1}, {}),
    "target": (
        {"networks": ["resnet32"], "epochs": 300, "target": 0.93, "ladder": [20, 30, 45, 70, 100, 150], "repeats": 1},
        {"epochs": 12, "target": 0.75, "ladder": [1, 2, 3, 5, 8], "images": 3000},
    ),
    "train": ({"networks": NETWORKS[:3], "epochs": 10, "repeats": 1}, {}),
    "predict": ({"networks": ["resnet32"], "images": 5000}, {}),
}


@dataclass(frozen=True)
class Run:
    """A whole process: how long it took, and the JSON that it printed."""

    seconds: float
    result: dict[str, Any]


def spread(values: Sequence[float], digits: int) -> str:
    """Write the median, and the range if there are several values."""
    low, median, high = (f"{pick(values):,.{digits}f}" for pick in (min, statistics.median, max))
    return f"{median} ({low} to {high})" if len(values) > 1 else f"{median} (one run)"


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    return "ratio " + spread([a / b for a, b in zip(above, below, strict=True)], 2)


def report(title: str, ours: list[Run], peer: str, theirs: list[Run], figure: str | None = None) -> None:
    """Print both sides' seconds, with the mean of `figure`, and the ratio."""
    print(title)
    for name, runs in ((OURS, ours), (peer, theirs)):
        score = f", {figure} {percent(statistics.fmean(run.result[figure] for run in runs))}" if figure else ""
        print(f"  {name:16} seconds {spread([run.seconds for run in runs], 1)}{score}")
    print(f"  {ratio([run.seconds for run in theirs], [run.seconds for run in ours])}", flush=True)


class Bench:
    """The data, in a file that both sides read, and a method for each comparison."""

    def __init__(self, args: argparse.Namespace, device: torch.device, folder: Path) -> None:
        self.args, self.device, self.folder = args, device, folder
        self.settings = [f"--set={setting}" for setting in args.set]
        self.data = folder / "data.npz"
        images = load(args.data)
        held_out = args.images and max(100, args.images // 4)
        splits = {
            "train": images.train.subset(args.images),
            "val": images.val.subset(held_out),
            "test": (images.test or images.val).subset(held_out),
        }
        self.arrays: dict[str, Any] = {f"x_{name}": split.take(slice(None)) for name, split in splits.items()}
        self.arrays |= {f"y_{name}": split.labels for name, split in splits.items()}
        np.savez(self.data, **self.arrays)
        sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits.items())
        print(f"{images.name} ({sizes}) on {describe(device)}, torch {torch.__version__}", flush=True)

    def file(self, name: str, keys: dict[str, Any] | None = None) -> Path:
        """Write a network's architecture, without any recipe, where both sides can read it."""
        path = self.folder / f"{Path(name).stem}.yaml"
        write_yaml(path, {"architecture": gather(keys or NAMED.get(name) or name).architecture.to_dict()})
        return path

    def run(self, *words: Any) -> Run:
        """Run Python in an empty folder, with empty caches."""
        with tempfile.TemporaryDirectory(dir=self.folder) as home:
            caches = ("GATENAS_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
            environment = os.environ | {name: str(Path(home, name)) for name in caches}
            device = [] if words[0] == SEARCH_PEERS else ["--device", str(self.device)]
            command = [sys.executable, *map(str, words), *device]
            began = time.perf_counter()
            done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
            seconds = time.perf_counter() - began
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
        return Run(seconds, json.loads(done.stdout[done.stdout.index("{") :]))

    def in_turn(self, *commands: Sequence[Any]) -> list[list[Run]]:
        """Repeat commands in turn, so that a drift in the machine's speed falls on all, and return each one's runs."""
        rounds = [[self.run(*command) for command in commands] for _ in range(self.args.repeats)]
        return [list(runs) for runs in zip(*rounds, strict=True)]

    def our_train(self, network: str, epochs: float) -> tuple[Any, ...]:
        return *GATENAS, "train", self.data, "--arch", self.file(network), "--epochs", epochs, "--json"

    def peer(self, task: str, form: str, *files: Path) -> tuple[Any, ...]:
        return *PEERS, task, self.data, "--form", form, "--epochs", self.args.epochs, *(f"--arch={f}" for f in files)

    def throughput(self, cached: bool = False) -> None:
        os.environ["OMP_NUM_THREADS"] = str(cores())  # or ours would take the peer before it for a busy machine
        forms = [OURS, *[CACHED] * cached, *self.args.forms]
        for network in self.args.networks:
            with ExitStack() as stack:
                setting = self.file(network), self.data, self.device
                timers = [stack.enter_context(training(form, *setting)) for form in forms]
                rounds = [[timer(self.args.seconds) for timer in timers] for _ in range(self.args.repeats)]
            rates = dict(zip(forms, zip(*rounds, strict=True), strict=True))
            fastest = max((rates[form] for form in self.args.forms), key=statistics.median)
            print(network)
            for form, values in rates.items():
                against = f"ours against it: {ratio(rates[OURS], values)}"
                against = against if form in FORMS else f"against the fastest peer: {ratio(values, fastest)}"
                print(f"  {form:20} images a second {spread(values, 0)}, {against}", flush=True)

    def finetune(self) -> None:
        self.throughput(cached=self.device.type == "cpu")

    def busy(self) -> None:
        """OMP_NUM_THREADS must not be set, since it fixes the number of threads."""

        def settled(timer: Callable[[float], float]) -> float:
            timer(2 * WINDOW_SECONDS)  # in which the trainer notices the change of load
            return timer(self.args.seconds)

        for network in self.args.networks:
            idle, loaded = [], []
            with training(OURS, self.file(network), self.data, self.device) as timer:
                for _ in range(self.args.repeats):
                    idle.append(settled(timer))
                    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
                        try:
                            loaded.append(settled(timer))
                        finally:
                            spinner.kill()
            print(f"{network}: images a second {spread(idle, 0)} idle, {spread(loaded, 0)} with one core busy")
            print(f"  {ratio(idle, loaded)}", flush=True)

    def search(self) -> None:
        """Both schedules must know their length, so both sides climb `ladder`, and are charged for every attempt.

        The peer is handed the best plain trunk of our latest search. Test accuracy only stops the ladder.
        """
        data, goal = Path(self.args.data).resolve(), self.args.target
        for seed in range(self.args.repeats):
            spent, climbing = {OURS: 0.0, "fine-tune": 0.0}, [OURS, "fine-tune"]
            for seconds in self.args.ladder:
                for side in list(climbing):
                    if side == OURS:
                        out = self.folder / f"search-{seed}-{seconds}"
                        limits = "--max-latency-ms", LATENCY_MS, "--time", f"{seconds}s"
                        run = self.run(*GATENAS, "search", data, *limits, "--seed", seed, "--out", out, "--json")
                        network, accuracy = run.result["best"]["label"], run.result["best"]["test_accuracy"]
                    else:
                        run = self.run(SEARCH_PEERS, "finetune", out, "--seconds", seconds, "--lr", 5e-4)
                        network, accuracy = run.result["network"], run.result["test_accuracy"]
                    spent[side] += run.seconds
                    print(f"  {side:10} {run.seconds:5.0f} s  {percent(accuracy)}  {network}", flush=True)
                    if accuracy >= goal:
                        climbing.remove(side)
            totals = (f"{side} {'over ' * (side in climbing)}{total:.0f} s" for side, total in spent.items())
            print(f"Seed {seed}, to {percent(goal)}: {', '.join(totals)}, ratio {spent['fine-tune'] / spent[OURS]:.2f}")

    def trials(self) -> None:
        files = [self.file(f"trial-{number}", keys) for number, keys in enumerate(TRIALS[: self.args.count])]
        untested = self.folder / "untested.npz"  # trials are scored on validation images alone
        np.savez(untested, **{name: array for name, array in self.arrays.items() if not name.endswith("test")})
        settings = [
            f"recipe.epochs={self.args.epochs}",
            "recipe.flip=true",
            "recipe.crop=shift",
            "data.test_fraction=0",
        ]
        flags = [*(f"--arch={file}" for file in files), *(f"--set={setting}" for setting in settings)]
        command = (*GATENAS, "compare", untested, *flags, "--seeds", 1, "--backend", "local", "--json")
        ours, *peers = self.in_turn(command, *(self.peer("search", form, *files) for form in self.args.forms))
        for run in ours:
            run.result["val_accuracy"] = statistics.fmean(arm["val"]["mean"] for arm in run.result["arms"])
        for form, theirs in zip(self.args.forms, peers, strict=True):
            report(f"{len(files)} trials of {self.args.epochs} epochs", ours, form, theirs, "val_accuracy")

    def target(self) -> None:
        """Our schedule has to know its length, so it climbs `ladder`, and is charged for every attempt."""
        goal = self.args.target
        augmentation = ("--set=recipe.flip=true", "--set=recipe.crop=shift")  # the paper's
        for network in self.args.networks:
            ours = [Run(0.0, {})] * self.args.repeats
            for epochs in self.args.ladder:
                (latest,) = self.in_turn((*self.our_train(network, epochs), *augmentation, *self.settings))
                ours = [Run(old.seconds + new.seconds, new.result) for old, new in zip(ours, latest, strict=True)]
                if statistics.median(run.result["val_accuracy"] for run in ours) >= goal:
                    break
            (theirs,) = self.in_turn((*self.peer("reach", "tutorial", self.file(network)), "--target", goal))
            lengths = f"{epochs} epochs against {theirs[0].result['epochs']} of a {self.args.epochs}-epoch recipe"
            title = f"{network} to {percent(goal)} on validation images: {lengths}"
            report(title, ours, "tutorial", theirs, "test_accuracy")
            for name, runs, bound in ((OURS, ours, "at most"), ("the tutorial", theirs, "at least")):
                if (reached := statistics.median(run.result["val_accuracy"] for run in runs)) < goal:
                    print(f"  {name} ended at {percent(reached)}, short of the target: the ratio is {bound} this")

    def train(self) -> None:
        for network in self.args.networks:
            command = *self.our_train(network, self.args.epochs), *self.settings
            ours, theirs = self.in_turn(command, self.peer("train", "plain", self.file(network)))
            report(f"{network}, {self.args.epochs} epochs", ours, "plain", theirs, "test_accuracy")

    def predict(self) -> None:
        (pictures := self.folder / "pictures").mkdir()
        for number, pixels in enumerate(self.arrays["x_train"]):
            Image.fromarray(pixels.squeeze()).save(pictures / f"{number:06}.png")
        for network in self.args.networks:
            model = self.folder / f"{Path(network).stem}-model"
            self.run(*self.our_train(network, 0.1), "--out", model)
            exported = shutil.copytree(model, model.with_suffix(".exported"))
            self.run(*GATENAS, "export", exported, "--format", "onnx", "--json")
            commands = ((*GATENAS, "predict", folder, pictures, "--json") for folder in (exported, model))
            *both, theirs = self.in_turn(*commands, (*PEERS, "predict", pictures, "--model", model))
            for ours, kind in zip(both, ("with", "without"), strict=True):
                found = [
                    {(row["path"], row["label"]) for row in runs[0].result["predictions"]} for runs in (ours, theirs)
                ]
                agreed = percent(len(found[0] & found[1]) / len(found[1]))
                title = f"{network} {kind} its ONNX file, on {len(found[1]):,} files, {agreed} labelled alike"
                report(title, ours, "DataLoader", theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comparison", choices=DEFAULTS)
    parser.add_argument("--device")
    parser.add_argument("--data", help="any DATA that gatenas reads")
    parser.add_argument("--images", type=int, help="use only this many training images")
    parser.add_argument("--epochs", type=int, help="of each run; for target, of the paper's recipe")
    parser.add_argument("--networks", nargs="+", help="presets or files")
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--forms", nargs="+", choices=FORMS, help="the peers for throughput and trials")
    parser.add_argument("--seconds", type=float, help="of each repeat of throughput")
    parser.add_argument("--count", type=int, help="run only the first so many trials")
    parser.add_argument("--target", type=float, help="accuracy, from 0 to 1")
    parser.add_argument("--ladder", type=int, nargs="+", help="lengths to try: epochs for target, seconds for search")
    parser.add_argument("--set", action="append", default=[], help="a setting of ours for train and target")
    given = parser.parse_args()
    device = pick_device("cpu" if given.comparison in ("predict", "busy") else given.device)
    full, cut = DEFAULTS[given.comparison]
    sized = full | {"data": "cifar10"} if device.type == "cuda" else full | cut
    parser.set_defaults(**{"repeats": 3} | sized)
    with tempfile.TemporaryDirectory() as folder:
        getattr(Bench(parser.parse_args(), device, Path(folder)), given.comparison)()


if __name__ == "__main__":
    main()
