"""What `import` made."""

from gatenas.records import ModelSummary
from gatenas.reports.layouts.networks import model
from gatenas.reports.layouts.parts import Parts, facts_table

MOST_NAMED = 10
SPLIT_WORDS = {"val": "validation", "test": "test"}


def imported(result: ModelSummary) -> Parts:
    """An imported model, after how it reads its images and what its figures rest on."""
    record, classes = result["imported"], result["imported"]["classes"]
    size = " x ".join(map(str, record["size"]))
    frame = f"shorter side to {record['resize']}, centre {size}" if record["resize"] else f"whole frame to {size}"
    inside = result["architecture"].get("image_size")
    facts = {
        "classes": ", ".join(classes[:MOST_NAMED])
        + f" and {len(classes) - MOST_NAMED:,} more" * (len(classes) > MOST_NAMED),
        "size": f"{frame}, {record['interpolation']}" + (f", then to {inside} px in the network" if inside else ""),
        "mean": ", ".join(f"{value:.4g}" for value in record["mean"]),
        "std": ", ".join(f"{value:.4g}" for value in record["std"]),
    }
    yield facts_table(
        {
            key.capitalize(): text + f" (assumed; --{key} changes it)" * (key in record["assumed"])
            for key, text in facts.items()
        }
    )
    yield from model(result)
    if drawn := " and ".join(SPLIT_WORDS[split] for split in record["drawn_splits"]):
        yield (
            f"The {drawn} images were drawn from the data's training images. If the checkpoint trained on those, "
            f"the {drawn} accuracy is too high: give data that has its own splits."
        )
