"""What int8 costs, how well probabilities are calibrated, and how many unlike images are `unsure`, on test images.

    python benchmarks/deployment.py MODEL... [--data DATA] [--unlike DATA...] [--format onnx|litert] [--images 1000]

Each MODEL is a model folder or a search, or one of these, which is made on DATA (by default the sample) in `--out`:

    timm:NAME     that trunk at 64 px, with taps and a linear probe of 1,000 images as its head
    se, ams, ...  ResNet-8 with that block at 28 px, trained for two epochs

Nothing is fitted on the test images or on the unlike ones.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import gatenas
from gatenas.data.decoding import conform
from gatenas.data.images import Images, Split
from gatenas.data.loading import load
from gatenas.data.options import DataOptions
from gatenas.deploy.card import CARD
from gatenas.deploy.confidence import PASSED, calibration_error
from gatenas.deploy.inference import batches, score
from gatenas.deploy.model import Model, pack
from gatenas.deploy.predict import calibrated, probabilities
from gatenas.deploy.provenance import own_images
from gatenas.exporting.exporter import Exporter
from gatenas.hardware import processor
from gatenas.space.cost import measure
from gatenas.space.plugins import BUILT_IN
from gatenas.space.recipe import Recipe
from gatenas.trainers.batches import DeviceDataset
from gatenas.trainers.finish import to_model
from gatenas.trainers.job import Job, Outcome
from gatenas.trainers.probe import fit_probe
from gatenas.trainers.start import initial_network

DRAWS = 200


@torch.no_grad()
def probed(trunk: str, images: Images) -> Model:
    job, train = (
        Job(gatenas.Architecture(trunk=trunk, image_size=64, taps=True), Recipe(), 0),
        images.train.subset(1000),
    )
    network = initial_network(job, DeviceDataset(images, torch.device("cpu"))).eval()
    (branch,) = network.branches
    features = torch.cat([branch.features(network.prepare(batch)) for batch in batches(network, train)])
    probe = fit_probe(features, torch.tensor(train.labels), len(images.classes))
    head = {"feature_mean": probe.mean, "feature_std": probe.std, "head.weight": probe.weight, "head.bias": probe.bias}
    branch.load_state_dict(head, strict=False)
    modules = [{"module": 0, "mean_w": 1.0, "score": 1.0, "kept": True}]
    outcome = Outcome(macs=measure(network).macs, modules=modules, weights=pack(network.state_dict()))
    return calibrated(to_model(job, outcome, images, test=False), images)


def opened(name: str, data: str | None, out: Path) -> Model:
    if name not in BUILT_IN and not name.startswith("timm:"):
        return gatenas.load(name)
    folder = out / f"{Path(data or 'sample').stem}-{name.removeprefix('timm:')}"
    if name in BUILT_IN and not (folder / CARD).is_file():
        keys = {"width": 16, "depth": 1, "attention": name, "groups": 2, "image_size": 28}
        gatenas.train(data, keys, epochs=2, out=folder)
    elif not (folder / CARD).is_file():
        probed(name, load(data, DataOptions())).save(folder)
    return gatenas.load(folder)


def noise_floor(answers: torch.Tensor) -> str:
    """Return the middle 90% of the errors that a perfectly calibrated model would show on so many images."""
    labels = torch.multinomial(answers, DRAWS, replacement=True, generator=torch.Generator().manual_seed(0))
    low, high = np.quantile([calibration_error(answers, drawn) for drawn in labels.T.numpy()], [0.05, 0.95])
    return f"{low:.3f} to {high:.3f}"


def row_of(model: Model, unlike: dict[str, np.ndarray], format: str, most: int) -> dict[str, str]:
    images = own_images(model.card)
    model, test = model if model.confidence else calibrated(model, images), (images.test or images.val).subset(most)
    answers, raw = (torch.tensor(probabilities(one, test)[0]) for one in (model, replace(model, confidence=None)))
    threshold = float(answers.amax(1).quantile(1 - PASSED))
    row = {
        "Model": model.card.architecture.label,
        "Calibration error": " to ".join(f"{calibration_error(one, test.labels):.3f}" for one in (raw, answers)),
        "Noise floor": noise_floor(answers),
        "Test images passed": f"{(answers.amax(1) >= model.unsure_below).double().mean():.1%}",
    }
    for name, pixels in unlike.items():
        split = Split(conform(pixels, model.card.shape), np.arange(len(pixels)), np.zeros(len(pixels), np.int64))
        row[f"{name} caught at 95%"] = f"{(probabilities(model, split)[0].max(1) < threshold).mean():.1%}"
    start, exporter = time.perf_counter(), Exporter(model, format, "int8")
    checked = exporter.best(images.val, images.train)
    seconds = time.perf_counter() - start
    rounded, whole = exporter.answers(exporter.open(checked.content), test), Exporter(model, format)
    return row | {
        "Float": f"{score(answers, test.labels):.1%}",
        "int8": f"{score(rounded, test.labels):.1%}",
        "Same label": f"{score(rounded, answers.argmax(1).numpy()):.1%}",
        "int8 size": f"{len(checked.content) / len(whole.target.export(whole.exportable())):.0%}",
        "Method": f"{checked.figures['int8_method']}, {seconds:.0f} s",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+")
    parser.add_argument("--data")
    parser.add_argument("--out", type=Path, default=Path("results/deployment"))
    parser.add_argument("--unlike", nargs="*", default=[], help="data sets of other kinds of image")
    parser.add_argument("--format", default="onnx")
    parser.add_argument("--images", type=int, default=1000, help="the most of each set")
    options = parser.parse_args()
    others = [load(source, DataOptions()) for source in options.unlike]
    unlike = {one.name: (one.test or one.val).subset(options.images).take(slice(None)) for one in others}
    print(processor())
    for position, name in enumerate(options.models):
        row = row_of(opened(name, options.data, options.out), unlike, options.format, options.images)
        if not position:
            print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(row.values()), "|", flush=True)


if __name__ == "__main__":
    main()
