import gzip
import hashlib
import pickle
import struct
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest

from gatenas.data.description import describe
from gatenas.data.loading import load
from gatenas.data.named import NAMED
from gatenas.data.options import DataOptions
from gatenas.errors import GatenasError
from gatenas.files import cache_root

X = np.random.default_rng(0).integers(0, 256, (20, 3, 32, 32), np.uint8)
Y = np.arange(20, dtype=np.uint8) % 2


@pytest.fixture
def downloads(monkeypatch):
    """Stands in for the network, which is down until a test gives it a `serve`."""
    from torchvision import datasets

    class Downloads:
        def serve(self, folder):
            raise URLError("no route")

    def download(url, download_root, **_):
        network.serve(Path(download_root))

    network = Downloads()
    for module in (datasets.cifar, datasets.mnist, datasets.fgvc_aircraft):
        monkeypatch.setattr(module, "download_and_extract_archive", download)
    return network


def write_idx(folder, suffix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for split, rows in (("train", slice(16)), ("t10k", slice(16, 20))):
        for kind, array in (("images-idx3", X[rows, 0]), ("labels-idx1", Y[rows])):
            content = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()
            (folder / f"{split}-{kind}-ubyte{suffix}").write_bytes(gzip.compress(content) if suffix else content)


@pytest.mark.parametrize("suffixes", [[""], [".gz"], ["", ".gz"]])
def test_a_folder_of_idx_files(tmp_path, suffixes):
    for suffix in suffixes:
        write_idx(tmp_path, suffix)
    images = load(tmp_path)
    assert (images.classes, images.test.labels.tolist()) == (("0", "1"), [0, 1, 0, 1])
    assert np.array_equal(images.test.take(slice(None))[..., 0], X[16:, 0])


def test_a_cut_or_missing_idx_file_is_named(tmp_path):
    write_idx(tmp_path)
    path = tmp_path / "train-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(GatenasError, match="train-images-idx3-ubyte is not a whole IDX file"):
        load(tmp_path)
    path.unlink()
    with pytest.raises(GatenasError, match="no IDX file of train images"):
        load(tmp_path)


@pytest.mark.parametrize(("name", "first_class"), [("mnist", "0 - zero"), ("Fashion_MNIST", "T-shirt/top")])
def test_a_set_is_downloaded_once(downloads, said, name, first_class):
    downloads.serve = write_idx
    images = load(name)
    assert (images.classes[0], len(images.test)) == (first_class, 4)
    assert f"into {cache_root() / 'datasets'}" in said()
    del downloads.serve
    assert load(None, images.options).fingerprint == images.fingerprint


@pytest.mark.parametrize(("name", "key"), [("cifar10", "labels"), ("cifar100", "fine_labels")])
def test_cifar(downloads, tmp_path, monkeypatch, name, key):
    from torchvision import datasets

    def write(file, content):
        path = tmp_path / cifar.base_folder / file
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(pickle.dumps(content))
        return [file, hashlib.md5(path.read_bytes()).hexdigest()]

    cifar = getattr(datasets, name.upper())
    for files, rows in (("train_list", slice(16)), ("test_list", slice(16, 20))):
        batch = {"data": X[rows].reshape(-1, 3072), key: Y[rows].tolist()}
        monkeypatch.setattr(cifar, files, [write(getattr(cifar, files)[0][0], batch)])
    monkeypatch.setitem(cifar.meta, "md5", write(cifar.meta["filename"], {cifar.meta["key"]: ["ship", "frog"]})[1])
    images = load(name, DataOptions(root=str(tmp_path)))
    assert images.classes == ("ship", "frog")
    assert np.array_equal(images.test.take(slice(None)), X[16:].transpose(0, 2, 3, 1))


def test_aircraft(downloads, tmp_path, draw):
    data, classes = tmp_path / "fgvc-aircraft-2013b" / "data", ["F-16A/B", "Cessna 172"]
    for index in range(10):
        draw(data / "images" / f"{index:07}.jpg")
    (data / "variants.txt").write_text("\n".join(classes))
    for split, rows in (("trainval", range(7)), ("test", range(7, 10))):
        (data / f"images_variant_{split}.txt").write_text("".join(f"{row:07} {classes[row % 2]}\n" for row in rows))
    facts = describe(load("fgvc-aircraft", DataOptions(root=str(tmp_path))))
    assert (facts["classes"], facts["counts"]["test"]) == (classes, [1, 2])


def test_cars(downloads, tmp_path, draw):
    from scipy.io import savemat

    cars, classes = tmp_path / "stanford_cars", ["Volvo 240 Sedan 1993", "Audi S4 Sedan 2012"]
    (cars / "devkit").mkdir(parents=True)
    savemat(cars / "devkit/cars_meta.mat", {"class_names": np.array(classes, object)})
    for split, file, count in (("train", "devkit/cars_train_annos", 6), ("test", "cars_test_annos_withlabels", 3)):
        rows = [(row % 2 + 1, draw(cars / f"cars_{split}" / f"{row:05}.jpg").name) for row in range(count)]
        savemat(cars / f"{file}.mat", {"annotations": np.array(rows, [("class", object), ("fname", object)])})
    facts = describe(load("stanford-cars", DataOptions(root=str(tmp_path))))
    assert (facts["classes"], facts["counts"]["test"]) == (classes, [2, 1])


@pytest.mark.parametrize("name", NAMED)
def test_without_a_network_the_message_says_what_to_put_where(downloads, tmp_path, name):
    with pytest.raises(GatenasError) as error:
        load(name, DataOptions(root=str(tmp_path)))
    assert f"Put {NAMED[name].files} in {tmp_path / NAMED[name].folder}," in str(error.value)


def test_a_folder_comes_before_a_name_except_in_a_stored_source(folder, monkeypatch):
    monkeypatch.chdir(folder({"sample/a": 3, "sample/b": 3}))
    assert load("sample").classes == ("a", "b")
    assert len(load(None, DataOptions(source="sample")).classes) == 10
