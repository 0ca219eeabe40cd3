"""Architectures and trained models."""

import shlex

from gatenas.records import LatencySource, ModelSummary
from gatenas.reports.layouts.parts import Parts, Values, facts_table, key_list, layer_table, model_facts, module_table
from gatenas.reports.tables import Table


def model(result: ModelSummary, latency: LatencySource | None = None) -> Parts:
    """A trained model."""
    if "layers" in result:
        yield layer_table(result["layers"])
    if len(result.get("modules", ())) > 1:
        yield module_table(result["modules"])
    yield model_facts(result, latency)
    if path := result["path"]:
        yield f"Model: {path}\nNext:  gatenas predict {shlex.quote(path)} IMAGE    # or evaluate, export, prune, report"


def architecture(result: Values) -> Parts:
    """An untrained network."""
    yield layer_table(result["layers"])
    yield facts_table(
        {
            "Network": key_list(result["architecture"]),
            "Input": f"{' x '.join(map(str, result['shape']))}, {result['classes']} classes",
            "Cost": f"{result['params']:,} parameters, {result['macs']:,} MACs",
        }
    )


def preset_list(result: Values) -> Parts:
    """Every preset, by family."""
    families: dict[str, list[str]] = {}
    for row in result["presets"]:
        families.setdefault(f"{row['family']} ({row['native_size']} px)", []).append(row["name"])
    yield Table(("Family", "Presets"), [(family, " ".join(names)) for family, names in families.items()])
