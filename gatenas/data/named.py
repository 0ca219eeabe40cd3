"""Well-known data sets, by name, through torchvision."""

import http.client
import sys
import tarfile
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gatenas.data.arrays import read_arrays
from gatenas.data.image_files import ImageFiles
from gatenas.data.source import Part, Source
from gatenas.errors import GatenasError
from gatenas.files import cache_root
from gatenas.progress import say

_IDX_FILES = ", ".join(
    f"{split}-{kind}-ubyte.gz" for split in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
)
_READ_ERRORS = (RuntimeError, OSError, EOFError, ValueError, KeyError, tarfile.TarError, http.client.HTTPException)


@dataclass(frozen=True)
class _Dataset:
    class_name: str
    """Its class in `torchvision.datasets`."""
    files: str
    """What to fetch by hand."""
    folder: str = ""
    """Where those go, below the root."""
    photo_splits: tuple[str, str] | None = None
    """For a set of picture files, torchvision's names for its training and test splits."""
    downloads: bool = True


NAMED = {
    "cifar10": _Dataset("CIFAR10", "cifar-10-python.tar.gz from https://www.cs.toronto.edu/~kriz/cifar.html"),
    "cifar100": _Dataset("CIFAR100", "cifar-100-python.tar.gz from https://www.cs.toronto.edu/~kriz/cifar.html"),
    "fashion-mnist": _Dataset(
        "FashionMNIST", f"{_IDX_FILES} from https://github.com/zalandoresearch/fashion-mnist", "FashionMNIST/raw"
    ),
    "mnist": _Dataset("MNIST", f"{_IDX_FILES} from https://ossci-datasets.s3.amazonaws.com/mnist/", "MNIST/raw"),
    "fgvc-aircraft": _Dataset(
        "FGVCAircraft",
        "fgvc-aircraft-2013b.tar.gz from https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/",
        photo_splits=("trainval", "test"),
    ),
    "stanford-cars": _Dataset(
        "StanfordCars",
        "cars_train/, cars_test/, devkit/ (with cars_meta.mat and cars_train_annos.mat) and "
        "cars_test_annos_withlabels.mat",
        "stanford_cars",
        photo_splits=("train", "test"),
        downloads=False,
    ),
}


def read_named(name: str, root: Path | None) -> Source:
    """Read a data set from `root`, by default in the user's cache, after downloading it if it is not there."""
    known, root = NAMED[name], root or cache_root() / "datasets"
    try:
        return _read(name, root, download=False)
    except _READ_ERRORS as error:
        problem = f"cannot be read ({error}), and is no longer offered for download"
    if known.downloads:
        say(f"Fetching {name} into {root}.")
        try:
            with redirect_stdout(sys.stderr):  # Standard output is for results.
                return _read(name, root, download=True)
        except _READ_ERRORS as error:
            problem = f"could not be fetched ({' '.join(str(error).split())})"
    raise GatenasError(
        f"{name} {problem}. Put {known.files} in {root / known.folder}, or set data.root to where you keep it."
    )


def _read(name: str, root: Path, download: bool) -> Source:
    from torchvision import datasets

    known = NAMED[name]
    build = getattr(datasets, known.class_name)
    if known.photo_splits:
        # With `str` as its loader, a data set yields paths, which then go through our rule and our cache.
        train, test = (build(root, split=split, loader=str, download=download) for split in known.photo_splits)
        return Source(name, {"train": _photos(train), "test": _photos(test)}, train.classes)
    train, test = (build(root, train=is_train, download=download) for is_train in (True, False))
    arrays = {"x_train": train.data, "y_train": train.targets, "x_test": test.data, "y_test": test.targets}
    return read_arrays(arrays | {"classes": train.classes}, name)


def _photos(dataset: Any) -> Part:
    items = [dataset[index] for index in range(len(dataset))]
    return Part(ImageFiles([path for path, _ in items]), [dataset.classes[label] for _, label in items])
