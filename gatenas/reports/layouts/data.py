"""A data set, and a model's scores on one."""

from gatenas.reports.layouts.parts import Parts, Values, facts_table, key_list, with_interval
from gatenas.reports.tables import Table
from gatenas.text import count, percent, plural

PER_CLASS = ("precision", "sensitivity", "specificity", "f1", "mcc")
MOST_CLASSES = 30
"""Longer lists of classes are cut short; --json has them whole."""
MOST_TWINS = 10


def evaluation(result: Values) -> Parts:
    """Metrics for each class and overall."""
    worst = sorted(result["per_class"], key=lambda row: (not row["support"], row["f1"]))[:MOST_CLASSES]
    shown = result["per_class"] if len(result["per_class"]) <= MOST_CLASSES else worst
    rows = [*shown, {"class": "mean of classes", "support": result["images"], **result["macro"]}]
    cells = [(row["class"], row["support"], *(f"{row[key]:.3f}" for key in PER_CLASS)) for row in rows]
    yield Table(("Class", "Images", "Precision", "Recall", "Specificity", "F1", "MCC"), cells)
    if shown is worst:
        yield f"Those are the {MOST_CLASSES} weakest classes. --json has them all, and what they are confused with."
    else:
        names = result["classes"]
        matrix = [(f"{k}: {name}", *row) for k, (name, row) in enumerate(zip(names, result["confusion"], strict=True))]
        yield Table(("True \\ predicted", *map(str, range(len(names)))), matrix)
    images, mean, worst_case = plural(result["images"], "image"), count(result["mean_macs"]), count(result["macs"])
    yield facts_table(
        {
            "Scored on": _scored_on(result),
            "Accuracy": f"{with_interval(result['accuracy'], result['interval'])} on {images}",
            "  with duplicates": result["twins"]
            and f"{percent(result['accuracy_with_twins'])}, counting {plural(result['twins'], 'image')} with a copy "
            "in training",
            "Balanced accuracy": with_interval(result["balanced_accuracy"], result["balanced_interval"]),
            "Top-5 accuracy": with_interval(result["top5"], None),
            "MACs": f"{mean} on average, {worst_case} at worst" if mean != worst_case else mean,
        }
    )


def _scored_on(result: Values) -> str:
    split, source = result["split"], result["source"]
    if split == "all":
        return f"all of {source}, which has no splits"
    if split == "train":
        return f"{source}. The model trained on all of these images, so this is training accuracy"
    name = "validation" if split == "val" else "test"
    if result["split_from"] == "data":
        return f"the {name} split that {source} comes with"
    new = f", and {plural(result['new_images'], 'image')} added since" if result["new_images"] else ""
    return f"the {name} split of {source} that was held out in training{new}"


def data(result: Values) -> Parts:
    """A data set."""
    counts, sizes = result["counts"], {name: f"{height} x {width}" for name, (height, width) in result["sizes"].items()}
    rows = list(zip(result["classes"], *counts.values(), strict=True))
    more = [(f"and {len(rows) - MOST_CLASSES} more", *[""] * len(counts))] if len(rows) > MOST_CLASSES else []
    yield Table(
        ("Class", *map(str.capitalize, counts)), [*rows[:MOST_CLASSES], *more, ("all", *result["splits"].values())]
    )
    yield facts_table(
        {
            "Image sizes": key_list(sizes) if len(set(sizes.values())) > 1 else next(iter(sizes.values()), None),
            "Model input": " x ".join(map(str, result["shape"])),
            "Pixel values": result["levels"] and "{:g}..{:g} are scaled to 0..255".format(*result["levels"]),
            "Imbalance": f"{result['imbalance']:.3g} to 1",
            "Duplicates": key_list({key.replace("_", " "): n for key, n in result["duplicates"].items() if n})
            or "none",
            "Left out": key_list(result["leaked"]) and f"{key_list(result['leaked'])}, for having copies in training",
            "Listed in": result["csv"],
        }
    )
    yield from _twins(result["twins"])
    if result["skipped"]:
        yield Table(("Skipped", "Reason"), [(row["path"], row["reason"]) for row in result["skipped"]])


def _twins(twins: list[list[Values]]) -> Parts:
    """The copies that need a look: those under two labels, and those across the data's own splits."""
    for key, heading in (("label", "Same picture, two labels"), ("split", "Same picture, two splits")):
        pairs = [list({twin[key]: twin for twin in copies}.values())[:2] for copies in twins]
        rows = [(pair[0]["path"], pair[0][key], pair[1]["path"], pair[1][key]) for pair in pairs if len(pair) == 2]
        if rows:
            yield Table((heading, key.capitalize(), "Its copy", key.capitalize()), rows[:MOST_TWINS])
        if len(rows) > MOST_TWINS:
            yield f"And {len(rows) - MOST_TWINS:,} more. --csv FILE lists every image with its copy."
