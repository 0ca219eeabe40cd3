"""The frozen first stages of pretrained trunks, run once for all the modules that share them, and cached."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import takewhile
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor

from gatenas.space.gate import Votes
from gatenas.space.network import Network, inner_shape

MEMORY_SHARE = 0.25
MOST_BYTES = 4 * 2**30
"""The cache takes at most that share of the memory that was available, and at most this."""
CHUNK_PIXELS = 2**19
"""A CPU runs the frozen stages on so many pixels at a time, which keeps their activations in its cache."""

Activations = tuple[Tensor, ...]
"""What `Trunk.run` returns: a feature map, and then the taps so far."""


class Rows(NamedTuple):
    """Names a batch's images by their places in a fixed set, so that their activations can be cached."""

    of: Hashable
    total: int
    places: Tensor


@dataclass
class _Table:
    columns: list[Tensor]
    """Channels on the last axis. Memory is taken only as rows are written."""
    filled: Tensor

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns)


class ActivationCache:
    """Frozen stages' outputs for one data set, shared by its jobs. The least recently used tables make room."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = min(MOST_BYTES, MEMORY_SHARE * psutil.virtual_memory().available) if limit is None else limit
        self._tables: OrderedDict[Hashable, _Table] = OrderedDict()

    def get(self, key: Hashable, rows: Rows, compute: Callable[[Tensor], Activations], keep: int) -> Activations:
        """Return a batch's activations. `compute` is given the positions in the batch of those that are not here.

        The `keep` tables used last belong to the running job, and are not evicted.
        """
        key = key, rows.of
        table = self._tables.get(key)
        missing = (~table.filled[rows.places]).nonzero()[:, 0] if table else torch.arange(len(rows.places))
        if len(missing):
            computed = compute(missing)
            if not (table := table or self._add(key, rows.total, computed, keep)):
                return computed
            for column, values in zip(table.columns, computed, strict=True):
                column.index_copy_(0, rows.places[missing], values.movedim(1, -1))
            table.filled[rows.places[missing]] = True
        assert table is not None
        self._tables.move_to_end(key)
        return tuple(column.index_select(0, rows.places).movedim(-1, 1) for column in table.columns)

    def _add(self, key: Hashable, total: int, like: Activations, keep: int) -> _Table | None:
        needed, sizes = total * sum(values[0].nbytes for values in like), [t.nbytes for t in self._tables.values()]
        if needed + sum(sizes[::-1][:keep]) > self.limit:
            return None
        while needed + sum(table.nbytes for table in self._tables.values()) > self.limit:
            self._tables.popitem(last=False)
        columns = [values.new_empty(total, *values.movedim(1, -1).shape[1:]) for values in like]
        return self._tables.setdefault(key, _Table(columns, torch.zeros(total, dtype=torch.bool)))


class FrozenStages:
    """Runs a network whose trunks begin with stages that do not learn. Its answers are `Network.vote`'s."""

    def __init__(self, network: Network, stops: list[int], cache: ActivationCache | None) -> None:
        self.network, self.stops, self.cache = network, stops, cache
        self.trunks = network.trunks()
        self.keys = [self._key(module) for module in range(len(stops))]

    @classmethod
    def of(cls, network: Network, stages: int, cache: ActivationCache | None) -> "FrozenStages | None":
        """Return None unless every module has one view, and starts with a frozen stage."""
        frozen = {layer for layer in network.pretrained_layers(stages) if not _learns(layer)}
        stops = [len(list(takewhile(frozen.__contains__, trunk))) for trunk in network.trunks()]
        one_view = all(module.views == 1 for module in network.spec.module_specs)
        return cls(network, stops, cache) if stops and all(stops) and one_view else None

    def _key(self, module: int) -> str:
        """Return a hash of all that decides the module's frozen activations, given the images."""
        network, trunk, stop = self.network, self.trunks[module], self.stops[module]
        layers, row = torch.nn.ModuleList(list(trunk)[:stop]), min(module, len(network.mean) - 1)
        size = inner_shape(network.spec.module_specs[module], network.shape)
        key = sha256(repr((layers, size, [tap for tap in trunk.taps if tap < stop])).encode())
        for tensor in (network.mean[row], network.std[row], *layers.state_dict().values()):
            key.update(tensor.cpu().numpy().tobytes())
        return key.hexdigest()

    def vote(self, images: Callable[[], Tensor], modules: Sequence[int], scale: float, rows: Rows | None) -> Votes:
        """Run the modules on a batch. `images` is called only if some activations are not cached."""
        shared: dict[str, Activations] = {}
        answers = []
        for module in modules:
            if (key := self.keys[module]) not in shared:
                shared[key] = self._activations(images, module, scale, rows)
            x, *taps = shared[key]
            x = x.clone() if len(modules) > 1 else x  # the next layer may work in place
            branch: Any = self.network.branches[module]
            answers.append(branch.classify(self.trunks[module].finish(x, *taps, start=self.stops[module])))
        logits, gates = zip(*answers, strict=True)
        return Votes(torch.stack(logits), torch.stack(gates), self.network.spec.gate)

    @torch.no_grad()
    def _activations(self, images: Callable[[], Tensor], module: int, scale: float, rows: Rows | None) -> Activations:
        def compute(index: Tensor | slice) -> Activations:
            x = self.network.prepare(images()[index], scale, module)
            chunk = max(4, CHUNK_PIXELS // x[0, 0].numel() // 4 * 4) if self.cache else len(x)
            parts = [self.trunks[module].run(part, stop=self.stops[module]) for part in x.split(chunk)]
            return parts[0] if len(parts) == 1 else tuple(map(torch.cat, zip(*parts, strict=True)))

        if self.cache is None or rows is None:
            return compute(slice(None))
        key = self.keys[module], scale, torch.is_autocast_enabled("cpu")
        return self.cache.get(key, rows, compute, keep=len(set(self.keys)) - 1)


def _learns(layer: torch.nn.Module) -> bool:
    return any(weight.requires_grad for weight in layer.parameters())
