"""`prune` against Torch-Pruning, against a smaller image alone, and against learnt gates.

    python benchmarks/cuts.py resnet18 --data flowers/    # to a quarter of its MACs in 3 minutes
    python benchmarks/cuts.py resnet32 --data cifar10     # to 40% of its MACs in 5 minutes
    python benchmarks/cuts.py winner --data flowers/      # a 5 ms search's winner, to half its latency in 3 minutes
    python benchmarks/cuts.py learnt --data sample        # one-shot scores or learnt gates, in equal steps

Starting models are made once and kept under --work. A peer is fine-tuned by our own training loop, for as many seconds
as the whole of `prune` took. Torch-Pruning's importance measure and scope are chosen on validation images beforehand,
and neither that nor its cut counts against its seconds. Accuracies are on test images.
"""

import argparse
import copy
import json
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
import torch_pruning as tp

import gatenas
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import as_input, collect_votes, score
from gatenas.deploy.provenance import own_images
from gatenas.gates import norms
from gatenas.gates.networks import cut_to_limit, image_side, scoring_batches
from gatenas.hardware import cores, processor
from gatenas.pruning.journal import Journal
from gatenas.pruning.options import PruneOptions
from gatenas.pruning.recovery import PrunedNetwork, SourceModel
from gatenas.runs.ledger import run_jobs
from gatenas.runs.local import LocalExecutor
from gatenas.space.cost import measure
from gatenas.space.limits import Limits
from gatenas.space.network import Network
from gatenas.trainers.job import Job

METER = CostMeter(Limits())
STARTS = {
    "resnet18": {"arch": "resnet18", "epochs": 3, "overrides": {"architecture.image_size": 128, "recipe.flip": True}},
    "resnet32": {"arch": {"width": 16, "depth": 5}, "epochs": 5, "overrides": {"recipe.flip": True}},
    "learnt": {"arch": {"width": 16, "depth": 2}, "epochs": 4},
}
TARGETS = {"resnet18": (0.25, 180), "resnet32": (0.4, 300), "winner": (0.5, 180), "learnt": (0.3, None)}
"""The share of the cost to keep, and the seconds."""
IMPORTANCES = {
    "magnitude": tp.importance.GroupMagnitudeImportance,
    "lamp": tp.importance.LAMPImportance,
    "fpgm": tp.importance.FPGMImportance,
    "taylor": tp.importance.GroupTaylorImportance,
}
SCOPES = {"local": {}, "global": {"global_pruning": True}, "isomorphic": {"global_pruning": True, "isomorphic": True}}
FINALISTS, FINALIST_STEPS = 3, 60


class Bench:
    """One starting model, and the ways to make it smaller."""

    def __init__(self, path: Path) -> None:
        self.path, self.model = path, gatenas.load(path)
        self.network, self.images = self.model.network, own_images(self.model.card)
        self.executor = LocalExecutor(self.images, "cpu")
        self.scratch = tempfile.TemporaryDirectory()
        self.source = SourceModel(self.model, self.images, self.executor, PruneOptions(), METER, self.journal(), 0.0)

    def journal(self) -> Journal:
        return Journal(Path(tempfile.mkdtemp(dir=self.scratch.name)))

    def report(self, name: str, network: Network, seconds: float | None = None) -> dict[str, float]:
        cost, test = measure(network), self.images.test
        row = {
            "accuracy": 100 * score(collect_votes(network, test).fused(), test.labels),
            "ms": min(METER.latency_ms(network) for _ in range(2)),
        }
        took = "" if seconds is None else f", {seconds:.0f} s"
        figures = f"{cost.macs:,} MACs, {cost.params:,} parameters, {image_side(network)} px{took}"
        print(f"{name:<32}{row['accuracy']:6.2f}%  {row['ms']:.2f} ms, {figures}", flush=True)
        return row

    def ours(self, seconds: float, **limit: float) -> tuple[Network, float]:
        with tempfile.TemporaryDirectory() as folder:
            began = time.monotonic()
            result = gatenas.prune(self.path, time=seconds, device="cpu", out=Path(folder, "pruned"), **limit)
            seconds = time.monotonic() - began
            print(result.pruning["words"], result.pruning["recovery"])
            return gatenas.load(result).network, seconds

    def job(self, network: Network, seconds: float | None, distil: bool) -> Job:
        """Return the job that `prune` would give this network, taking all of `seconds`."""
        self.source.options, self.source.began = PruneOptions(seconds=seconds), time.monotonic()
        self.source.journal = self.journal()  # or it would recall an earlier job's length
        job = self.source.job(PrunedNetwork(list(range(network.spec.modules)), network, 0.0, inside=True))
        return replace(job, seconds=seconds, teacher=job.teacher if distil else None)

    def train(self, job: Job) -> tuple[Network, float]:
        outcome, network = run_jobs(self.executor, [job])[0], copy.deepcopy(job.start).eval()
        assert outcome.weights, outcome.error
        network.load_state_dict(safetensors.torch.load(outcome.weights))
        return network, outcome.val_metric

    def torch_pruning(self, importance: str, scope: str, macs: int) -> Network:
        """Return Torch-Pruning's largest cut within `macs`, with new BatchNorm statistics."""
        train, scored = self.images.train.subset(256), copy.deepcopy(self.network)
        for rows in torch.arange(len(train) * (importance == "taylor")).split(32):
            if len(rows):
                images, labels = as_input(train.take(rows.numpy())), torch.tensor(train.labels[rows.numpy()])
                F.cross_entropy(scored(images), labels).backward()
        low, high, best = 0.0, 0.95, None
        for _ in range(7):
            network, ratio = copy.deepcopy(scored), (low + high) / 2
            for copied, parameter in zip(network.parameters(), scored.parameters(), strict=True):
                copied.grad = None if parameter.grad is None else parameter.grad.clone()
            settings = {"pruning_ratio": ratio, "round_to": 8 if measure(scored).params > 10**6 else 4} | SCOPES[scope]
            heads, example = [branch.head for branch in network.branches], torch.zeros(1, *network.shape)
            tp.pruner.BasePruner(network, example, IMPORTANCES[importance](), ignored_layers=heads, **settings).step()
            low, high, best = (low, ratio, network) if measure(network).macs <= macs else (ratio, high, best)
        if best is None:
            raise LookupError
        best.zero_grad()
        norms.update_batch_norms(
            best, scoring_batches(self.images.train, image_side(best) ** 2, torch.device("cpu"))[1]
        )
        return best

    def best_torch_pruning(self, macs: int) -> list[str]:
        """Return the importance and scope that do best after a few steps, of those that do best as cut."""
        if not (stored := self.path.with_name(f"{self.path.name}-peer.json")).is_file():
            cuts = {}
            for choice in product(IMPORTANCES, SCOPES):
                try:
                    network = self.torch_pruning(*choice, macs)
                except LookupError:  # it never reaches the limit
                    continue
                cuts[choice] = self.source.val_metric(network), network
                print(f"  {choice}: {cuts[choice][0]:.3f} as cut, {measure(network).macs:,} MACs", flush=True)
            tuned = {}
            for choice in sorted(cuts, key=lambda choice: -cuts[choice][0])[:FINALISTS]:
                job = self.job(cuts[choice][1], None, distil=False)
                brief = job.recipe.changed(epochs=FINALIST_STEPS * 32 / len(self.images.train), batch_size=32)
                tuned[choice] = self.train(replace(job, recipe=brief, val_images=1000))[1]
                print(f"  {choice}: {tuned[choice]:.3f} after {FINALIST_STEPS} steps", flush=True)
            stored.write_text(json.dumps(max(tuned, key=tuned.__getitem__)))
        return json.loads(stored.read_text())

    def smaller_image(self, latency_ms: float) -> Network:
        """Return the whole network at the largest image within a latency."""
        network, side = copy.deepcopy(self.network), image_side(self.network)
        while (found := METER.latency_ms(network)) > latency_ms and side > 16:
            side -= 4 * max(1, int(side * (1 - (latency_ms / found) ** 0.5) / 4))
            network.spec = network.spec.changed(image_size=side)
        norms.reparametrize_batch_norms(network, scoring_batches(self.images.train, side**2, torch.device("cpu"))[1])
        return network


def against_torch_pruning(bench: Bench, share: float, seconds: float) -> None:
    macs = int(share * measure(bench.network).macs)
    choice = bench.best_torch_pruning(macs)
    whole = bench.report("Source", bench.network)
    network, seconds = bench.ours(seconds, max_macs=macs)
    ours = bench.report("gatenas prune", network, seconds)
    network, _ = bench.train(bench.job(bench.torch_pruning(*choice, macs), seconds, distil=False))
    theirs = bench.report(f"Torch-Pruning {' '.join(choice)}", network, seconds)
    for name, row in (("gatenas", ours), ("Torch-Pruning", theirs)):
        print(f"{name} loses {whole['accuracy'] - row['accuracy']:.2f} points, {whole['ms'] / row['ms']:.2f}x as fast")


def against_a_smaller_image(bench: Bench, share: float, seconds: float) -> None:
    whole = bench.report("Source", bench.network)
    network, seconds = bench.ours(seconds, max_latency_ms=share * whole["ms"])
    bench.report("gatenas prune", network, seconds)
    shrunk = bench.smaller_image(share * whole["ms"])
    bench.report("Smaller image", shrunk)
    bench.report("Smaller image, distilled", bench.train(bench.job(shrunk, seconds, distil=True))[0], seconds)


def against_learnt_gates(bench: Bench, share: float, steps: int) -> None:
    """Spend the same steps of AdamW after a one-shot cut, or half under gates and half after their cut."""
    train, macs = bench.images.train, int(share * measure(bench.network).macs)

    def fit(network: Network, steps: int, seed: int, penalty=lambda: 0) -> Network:
        optimiser = torch.optim.AdamW(network.train().parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, steps, pct_start=0.1)
        for rows in torch.randint(len(train), (steps, 64), generator=torch.Generator().manual_seed(seed)).numpy():
            with norms.mixed_precision(torch.device("cpu")):
                loss = F.cross_entropy(network(as_input(train.take(rows))), torch.tensor(train.labels[rows]))
            optimiser.zero_grad()
            (loss + penalty()).backward()
            optimiser.step(), schedule.step()
        return network.eval()

    def report(name: str, network: Network) -> None:
        accuracy = 100 * score(collect_votes(network, bench.images.test).fused(), bench.images.test.labels)
        print(f"{name:<40}{accuracy:6.2f}%  {measure(network).macs:,} MACs", flush=True)

    report("Source", bench.network)
    cut = cut_to_limit(bench.network, train, CostMeter(Limits(max_macs=macs)), resize=False).network
    report("One-shot scores, as cut", cut)
    report(f"One-shot scores, then {steps} steps", fit(cut, steps, 0))
    for alpha in (0.1, 0.3):
        network = copy.deepcopy(bench.network)
        gates = gatenas.add_gates(network, as_input(train.take(slice(2))), alpha)
        fit(network, steps // 2, 1, gates.penalty)
        report(f"Gates at alpha {alpha}, what is shut", gates.prune())
        report("  cut to the limit", cut := gates.prune(max_macs=macs))
        report(f"  then {steps // 2} steps", fit(cut, steps // 2, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("row", choices=TARGETS)
    parser.add_argument("--data", help="needed until the starting model has been made")
    parser.add_argument("--work", type=Path, default=Path("results/cuts"), help="where starting models are kept")
    parser.add_argument("--model", type=Path, help="a starting model or search of your own")
    parser.add_argument("--seconds", type=float, help="in place of the row's own")
    parser.add_argument("--steps", type=int, default=200, help="for `learnt`")
    parser.add_argument("--prepare", action="store_true", help="only make the starting model and choose the peer")
    options = parser.parse_args()
    path, (share, seconds) = options.model or options.work / options.row, TARGETS[options.row]
    if not options.model and not any((folder / "model.yaml").is_file() for folder in (path, path / "best")):
        if options.row == "winner":
            gatenas.run_search(options.data, max_latency_ms=5, time="2m", device="cpu", out=path)
        else:
            gatenas.train(options.data, **STARTS[options.row], device="cpu", out=path)
    print(f"{cores()} cores of {processor()}")
    bench = Bench(path)
    if options.prepare:
        if options.row in ("resnet18", "resnet32"):
            print(bench.best_torch_pruning(int(share * measure(bench.network).macs)))
    elif options.row == "learnt":
        against_learnt_gates(bench, share, options.steps)
    else:
        row = against_a_smaller_image if options.row == "winner" else against_torch_pruning
        row(bench, share, options.seconds or seconds)


if __name__ == "__main__":
    main()
