import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

from gatenas.data import pixels as pixels_module
from gatenas.data.description import describe
from gatenas.data.loading import SAMPLE_FILE, load, load_for_scoring
from gatenas.data.options import DataOptions
from gatenas.errors import GatenasError

X = np.random.default_rng(0).integers(0, 256, (30, 6, 8, 3), np.uint8)
Y = np.arange(30) % 3


@pytest.fixture
def npz(tmp_path):
    def write(**arrays):
        arrays = {"x_train": X, "y_train": Y} | arrays
        np.savez(tmp_path / "set.npz", **{key: value for key, value in arrays.items() if value is not None})
        return tmp_path / "set.npz"

    return write


def test_the_sample_is_the_default():
    facts = describe(load())
    assert (facts["source"], facts["shape"], facts["classes"][0]) == ("sample", [1, 28, 28], "T-shirt/top")
    assert facts["splits"]["train"] == 5400 and facts["counts"]["val"] == [60] * 10
    assert facts["splits"]["test"] + facts["leaked"].get("test", 0) == 2000
    assert load(None, DataOptions(format=1)).fingerprint == "fe12aef47771", "format 1 models rely on this split"
    assert "Zalando" in SAMPLE_FILE.with_name("LICENSE").read_text()


def test_loading_imports_nothing_heavy():
    program = (
        "import sys, gatenas.data.options; assert 'numpy' not in sys.modules; "
        "from gatenas.data.loading import load; load(); assert not {'torch', 'scipy', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (X, X),
        (X.transpose(0, 3, 1, 2), X),
        (X / 255, X),
        ((X / 255).astype(np.float16), X),
        (X.astype(np.int64), X),
        (np.concatenate([X, np.full_like(X[..., :1], 255)], axis=-1), X),
        (X[..., 0], X[..., :1]),
        (X[:, None, :, :, 0], X[..., :1]),
        (X[..., :1].repeat(3, axis=-1), X[..., :1]),
    ],
)
def test_every_layout_gives_the_same_pixels(npz, x, expected):
    train = load(npz(x_train=x)).train
    assert np.array_equal(train.take(slice(None)), expected[train.rows])
    assert train.take(slice(None)).flags.c_contiguous


@pytest.mark.parametrize(
    ("y", "classes", "names"),
    [
        (Y[:, None], None, ["0", "1", "2"]),
        (Y.astype(float), None, ["0", "1", "2"]),
        (Y + 9, None, ["9", "10", "11"]),
        (Y, ["z", "007", "NA"], ["z", "007", "NA"]),
        (Y + 1, ["z", "y", "x"], ["z", "y", "x"]),
        (Y - 1, ["z", "y", "x"], ["z", "y", "x"]),
        (Y + 1, ["unused", "z", "y", "x"], ["z", "y", "x"]),
        (np.array([b"no", b"1.0", b"NA"])[Y], None, ["no", "1.0", "NA"]),
        (np.array(["c", "a", "b"])[Y], ["b", "c", "a"], ["c", "a", "b"]),
    ],
)
def test_labels_get_their_names(npz, y, classes, names):
    images = load(npz(y_train=y, classes=classes))
    assert [images.classes[label] for label in images.train.labels] == [names[y] for y in Y[images.train.rows]]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y_train": None}, "no y_train in .*set.npz"),
        ({"x_test": X}, "no y_test"),
        ({"y_train": Y[:-1]}, "30 images for 29 labels"),
        ({"x_train": X.reshape(30, -1)}, r"x_train .* shape \(30, 144\)"),
        ({"x_train": X.astype(float)}, "x_train .* float64 in 0..255"),
        ({"x_train": X / 128 - 1}, "without normalising"),
        ({"x_train": X * np.nan}, "nan"),
        ({"x_train": X[:0], "y_train": Y[:0]}, "No class"),
        ({"y_train": np.eye(3)[Y]}, "one-hot"),
        ({"y_train": Y / 2}, "fractions"),
        ({"y_train": Y.astype(object)}, "y_train .* never unpickles"),
        ({"classes": ["a", "b"]}, "label '2'"),
        ({"classes": ["a", "b", "a"]}, "'a' twice"),
        ({"x_test": X, "y_test": Y + 1}, "test split .* '3'"),
    ],
)
def test_a_malformed_npz_is_refused_by_name(npz, arrays, message):
    with pytest.raises(GatenasError, match=message):
        load(npz(**arrays))


def test_a_damaged_npz_is_refused_by_name(npz):
    path = npz()
    whole = path.read_bytes()
    for content in (b"", whole[:1000], whole[:1000] + b"rot" + whole[1003:]):
        path.write_bytes(content)
        with pytest.raises(GatenasError, match=r"set\.npz .* Save it again"):
            load(path)


def test_an_npz_larger_than_memory_is_refused_from_its_header(tmp_path):
    with zipfile.ZipFile(tmp_path / "vast.npz", "w") as archive, archive.open("x_train.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (10**9, 999, 999)})
    with pytest.raises(GatenasError, match=r"vast\.npz expands to .*, over the limit of half"):
        load(tmp_path / "vast.npz")


def test_given_splits_are_kept_and_test_labels_change_no_other(npz):
    assert len(load(npz(x_val=X[:7] // 2, y_val=Y[:7])).val) == 7
    one, other = (load(npz(x_test=X // 2, y_test=labels)) for labels in (Y, Y * 0))
    assert np.array_equal(one.val.rows, other.val.rows) and np.array_equal(one.train.rows, other.train.rows)
    assert one.fingerprint != other.fingerprint


def test_a_large_resized_array_is_mapped(monkeypatch):
    options = DataOptions(size=(12, 12))
    in_memory = load((X, Y), options)
    monkeypatch.setattr(pixels_module, "MAX_HEAP_BYTES", 100)
    mapped = load((X, Y), options)
    assert isinstance(mapped.train.pixels, np.memmap) and mapped.fingerprint == in_memory.fingerprint


def test_python_inputs_read_as_the_npz_does(npz):
    import torch
    from torch.utils.data import IterableDataset, Subset, TensorDataset

    class Stream(IterableDataset):
        def __iter__(self):
            return zip(map(Image.fromarray, X), Y.tolist(), strict=True)

    expected = load(npz())
    tensors = torch.tensor(X).permute(0, 3, 1, 2) / 255, torch.tensor(Y)
    dataset = TensorDataset(*tensors)
    for data in ((X, Y), (list(X), list(Y)), {"x_train": X, "y_train": Y}, tensors, dataset, Stream()):
        images = load(data)
        assert (images.fingerprint, images.options.source) == (expected.fingerprint, None)
    assert load(expected) is expected
    dataset.classes = ["x", "y", "z"]
    assert load(Subset(dataset, range(12))).classes == ("x", "y", "z")
    assert load_for_scoring(dataset, ["z", "y", "x"], (1, 4, 4)).images.labels.tolist() == (2 - Y).tolist()


def test_loaded_images_score_on_their_test_split():
    images = load((X, Y))
    split = load_for_scoring(images, images.classes, images.shape).images
    assert np.array_equal(split.take(slice(None)), images.test.take(slice(None)))
    assert np.array_equal(split.labels, images.test.labels)


@pytest.mark.parametrize(
    ("data", "message"),
    [("cifar11", "Did you mean 'cifar10'"), ("no/such", "not a file"), ("", "not a file"), (X, "a pair")],
)
def test_other_data_is_refused(data, message):
    with pytest.raises(GatenasError, match=message):
        load(data)
