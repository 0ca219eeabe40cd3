"""Lets the gate cut the screen's best network down to a limit on size, where it is too large as it is."""

from dataclasses import replace

import safetensors.torch
import torch

from gatenas.deploy.costs import CostMeter
from gatenas.errors import GatenasError
from gatenas.gates.networks import cut_to_limit
from gatenas.progress import say
from gatenas.search.candidate import Candidate, Entrant
from gatenas.search.planner import Rung
from gatenas.search.round import Round, StoredCut
from gatenas.search.sizing import LATENCY_AIM
from gatenas.space.cost import measure
from gatenas.space.network import Network, build
from gatenas.text import count
from gatenas.trainers.defaults import recovery_rate

LAYOUT_BYTES = 8000
"""A pruned MobileNet's description in the exported file's metadata takes up to about this."""


def run(search: Round, rung: Rung, entrants: list[Entrant]) -> list[Entrant]:
    """Return the network that was cut, and then the entrants that fitted already."""
    fitting = [one for one in entrants if search.sizer.fits(one.candidate)]
    oversized = [one.candidate for one in entrants if one not in fitting]
    if found := search.decide("cut", lambda: _cut_the_first_that_can_be(search, rung, oversized)):
        cut = search.recall_cut(found)
        others = [Entrant(replace(one.candidate, favourite=False)) if cut.favourite else one for one in fitting]
        return [Entrant(cut), *others]
    return fitting


def _cut_the_first_that_can_be(search: Round, rung: Rung, oversized: list[Candidate]) -> StoredCut | None:
    meter, resize = _with_room(search.sizer.meter), "image_size" not in search.space
    for candidate in oversized:
        label = candidate.architecture.label
        search.show(rung, "Pruning to the limit", 0, label)
        try:
            cut = cut_to_limit(_with_head(search, candidate), search.images.train, meter, search.device, resize)
        except GatenasError as error:
            say(f"Skipped {label}: {error}")
            continue
        # Every layer has lost inputs, so all of them learn, BatchNorm's statistics included.
        recipe = {"freeze": 0, "lr": recovery_rate(cut.network, measure(cut.network).params / candidate.params)}
        found = search.store_cut(candidate, cut, {key: recipe[key] for key in recipe if key not in search.space})
        if smaller := search.sizer.fit(found["candidate"]["keys"]):
            say(f"Pruned {label} from {count(candidate.params)} to {count(smaller.params)} parameters.")
            return found
        say(f"Skipped {label}: it is still over a limit after pruning.")
    return None


def _with_room(meter: CostMeter) -> CostMeter:
    """Return the meter with room for the layout that the file will hold, and for a search's margin on latency."""
    limits, tighter = meter.limits, dict[str, float]()
    if limits.max_size:
        tighter["max_size"] = max(limits.max_size - LAYOUT_BYTES, limits.max_size * 3 // 4)
    if limits.max_latency_ms:
        tighter["max_latency_ms"] = limits.max_latency_ms * LATENCY_AIM * 0.95
    return replace(meter, limits=limits.changed(**tighter))


def _with_head(search: Round, candidate: Candidate) -> Network:
    """Return a screened network: its pretrained trunk, under its probe."""
    assert candidate.parent
    with torch.random.fork_rng(devices=[]):
        network = build(candidate.architecture, search.images.shape, len(search.images.classes), weights=True)
    network.normalize()
    network.load_state_dict(safetensors.torch.load(search.ledger.parent_weights(candidate.parent)), strict=False)
    return network.eval()
