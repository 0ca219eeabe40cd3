import pytest

from gatenas.data.description import describe
from gatenas.data.loading import load, load_for_scoring
from gatenas.data.options import DataOptions
from gatenas.errors import GatenasError

ROWS = [(f"{name}/{index:03}.png", label) for name, label in (("a", "café"), ("b", "tea")) for index in range(6)]
CLEAN = "path,label\n" + "".join(f"{path},{label}\n" for path, label in ROWS)


@pytest.fixture
def manifest(folder):
    path = folder({"a": 6, "b": 6}) / "labels.csv"

    def write(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return path

    return write


def with_column(heading, values):
    return "".join(f"{line},{value}\n" for line, value in zip(CLEAN.splitlines(), [heading, *values], strict=True))


VARIANTS = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "capitals": CLEAN.replace("path,label", "Path,LABEL"),
    "other headings": CLEAN.replace("path,label", "File Name,class"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,\n"),
    "title": "Drinks, by label; 2024\n\n" + CLEAN,
    "backslashes": CLEAN.replace("/", "\\"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "other columns": with_column("notes", ['"x, y"'] * 12),
    "reordered": "label,path\n" + "".join(f"{label},{path}\n" for path, label in reversed(ROWS)),
    "no header": CLEAN.removeprefix("path,label\n"),
    "no header, and spaces": CLEAN.removeprefix("path,label\n").replace(",", " "),
    "headings in German": CLEAN.replace("path,label", "Bild,Getränk"),
    "an index": "".join(f"{k or ''},{line}\n" for k, line in enumerate(CLEAN.replace("label", "drink").splitlines())),
    "no suffixes": CLEAN.replace(".png", ""),
    "another letter case": CLEAN.replace(".png", ".PNG"),
    "another machine's paths": CLEAN.replace("\na/", "\nC:\\data\\a\\").replace("\nb/", "\n/kaggle/input/b/"),
    "one-hot": CLEAN.replace(",café", ",1.0e+00,FALSE").replace(",tea", ",0.0,1.0").replace("label", "café,tea"),
    "repeated header": CLEAN.replace("b/000", "path,label\nb/000"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_clean_file(manifest, variant):
    clean = load(manifest(CLEAN))
    assert clean.classes == ("café", "tea")
    assert load(manifest(VARIANTS[variant])).fingerprint == clean.fingerprint


def test_labels_are_kept_as_typed(manifest):
    labels = ["007", "NA", "None", "no", "1.0", "<b>x</b>"]
    path = manifest(
        "path,label\n" + "".join(f"{row[0]},{label}\n" for row, label in zip(ROWS, labels * 2, strict=True))
    )
    assert set(load(path).classes) == set(labels)


@pytest.mark.parametrize("twin", ["Tea", "tea.", "\uff54ea", "tea\0", "tea\u200b"])
def test_labels_that_look_alike_are_said(manifest, said, twin):
    assert twin in load(manifest(CLEAN.replace("tea", twin, 3))).classes
    assert f"{twin!r}" in said() and "count as two classes" in said()


def test_a_split_column_is_followed(manifest):
    path = manifest(with_column("Split", ["train", "Train", "training", "valid", "test", "TEST"] * 2))
    assert describe(load(path))["counts"] == {"train": [3, 3], "val": [1, 1], "test": [2, 2]}
    assert load_for_scoring(path, ["tea", "café"], (3, 8, 8)).images.labels.tolist() == [1, 1, 0, 0]


def test_groups_never_straddle_a_split(manifest):
    patients = ["p1", "p1", "p2", "p2", "p3", "p3"] * 2
    images = load(manifest(with_column("group", patients)))
    groups = [{patients[row] for row in split.rows} for split in (images.train, images.val, images.test)]
    assert sorted(map(tuple, groups)) == [("p1",), ("p2",), ("p3",)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("Notes on the photos\n", "no header.*Notes on"),
        ("path,label\n", "no labelled images"),
        (CLEAN + "a/000.png,tea\n", "'café' on line 2 and 'tea' on line 14"),
        (CLEAN + "c.png\n", "line 14 has no label"),
        (CLEAN + ",tea\n", "line 14 has no path"),
        (CLEAN + "c.png,tea, green\n", "line 14 has 3 cells"),
        (CLEAN.replace("a/001", '"a/001'), "line 3 is not valid CSV"),
        (with_column("label", "x" * 12), "two 'label' columns"),
        (CLEAN.replace(",café", ",1,1").replace(",tea", ",0,1").replace("label", "x,y"), "line 2 .*multi-label"),
        (with_column("shop", "x" * 12).replace("label", "drink"), "drink, shop.*data.label_column=drink"),
        ("path,x,y\na/000.png,1,0\na/001.png,NaN,0\nb/000.png,0,1\n", "line 3 has 'NaN' under 'x'"),
        (with_column("split", ["tran"] * 12), "line 2 has the split 'tran'"),
        (CLEAN.replace("a/", "gone/"), r"(?s)6 of the 12 files.*gone.000\.png: No such file"),
    ],
    ids=range(14),
)
def test_a_mistake_names_its_cause(manifest, text, message):
    with pytest.raises(GatenasError, match=message):
        load(manifest(text))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_unicode_with_a_byte_order_mark_is_read(manifest, encoding):
    assert load(manifest("\ufeff" + CLEAN.replace(",", "\t"), encoding)).classes == ("café", "tea")


def test_an_unmarked_code_page_is_refused_with_the_mend(manifest):
    with pytest.raises(GatenasError, match=r"labels\.csv is not UTF-8"):
        load(manifest(CLEAN, "cp1252"))


def test_columns_can_be_named_and_a_models_names_do_not_bind_other_manifests(manifest):
    path = manifest(with_column("shop", "xy" * 6))
    images = load(path, DataOptions(label_column="Shop"))
    assert images.classes == ("x", "y")
    with pytest.raises(GatenasError, match=r"no column 'shoop'\. Did you mean 'shop'"):
        load(path, DataOptions(label_column="shoop", source=str(path)))
    (other := path.with_name("other.csv")).write_text(CLEAN, encoding="utf-8")
    assert len(load_for_scoring(other, ["café", "tea"], images.shape, images.options).images) == 12


def test_patients_are_groups_except_for_format_1(manifest):
    path = manifest(with_column("patient_id", ["p1", "p1", "p2", "p2", "p3", "p3"] * 2))
    assert len(set(load(path).families)) == 1
    assert len(set(load(path, DataOptions(format=1)).families)) > 4
    assert len(load(manifest(with_column("subject_id", "xxxxxxyyyyyy"))).val), "a subject that is the class is no group"
