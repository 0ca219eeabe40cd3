"""A network's costs on its device, as the user's limits state them."""

import copy
import json
from dataclasses import dataclass

import torch

from gatenas.deploy import latency
from gatenas.deploy.confidence import Confidence
from gatenas.deploy.footprint import footprint
from gatenas.deploy.inference import at_native_size
from gatenas.deploy.int8.quantize import quantize
from gatenas.deploy.latency_command import LatencyCommand
from gatenas.deploy.runtime import export_errors
from gatenas.deploy.stages import Stage
from gatenas.deploy.targets import get_target
from gatenas.deploy.targets.base import Exportable, Precision, Target
from gatenas.records import LatencySource
from gatenas.schema import digest
from gatenas.space.cost import measure
from gatenas.space.limits import Costs, Limits
from gatenas.space.network import Network

SIZED_TARGETS = ("onnx", "litert")
"""`max_size` holds in each of these."""
METADATA_BYTES, BYTES_PER_CLASS = 2000, 40


@dataclass(frozen=True)
class CostMeter:
    """Measures networks, trained or not, and leaves them as they were."""

    limits: Limits
    latency_command: LatencyCommand | None = None

    @property
    def precision(self) -> Precision:
        return "int8" if self.limits.int8 else "float32"

    def estimate(self, network: Network) -> Costs:
        """Return every cost but latency, from two forward passes. The size errs high by a few percent."""
        cost, counts = measure(network), footprint(network, self.limits.int8)
        size = max(get_target(name).size_bytes(counts, self.precision) for name in SIZED_TARGETS)
        size += METADATA_BYTES + BYTES_PER_CLASS * counts.classes + len(json.dumps(network.spec.to_dict()))
        return Costs(cost.params, cost.macs, None, size, counts.peak_ram_bytes)

    def latency_ms(self, network: Network) -> float:
        """Export the network, which takes a second or more, and time it here or by the user's command."""
        target = get_target(self.latency_command.format if self.latency_command else "onnx")
        native = bool(self.limits.max_ram) or target.embedded
        shape = at_native_size(network).shape if native else network.shape
        if not self.latency_command:
            image = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0))
            return target.latency_ms(self._file(network, target, native), image)
        # A network in the middle of a cut has no layout yet, and is the same as when it has.
        weights = [(name, weight.shape) for name, weight in network.named_parameters()]
        key = digest(network.spec.changed(layout=None).identity, weights, shape, self.precision)
        return self.latency_command.latency_ms(key, target.suffix, lambda: self._file(network, target, native))

    @torch.no_grad()
    def _file(self, network: Network, target: Target, native: bool) -> bytes:
        """Return a file with the operators of the one that would be delivered, whatever its answers."""
        network = copy.deepcopy(network).cpu()
        stage = Stage(at_native_size(network) if native else network)
        images = torch.rand(2, *stage.network.shape, generator=torch.Generator().manual_seed(0))
        with export_errors(network.spec.label, target.runtime):
            logits, features = stage(images)
            parts: list[torch.nn.Module] = [stage, Confidence(features.shape[1], logits.shape[1])]
            if self.limits.int8:
                parts = [quantize(stage, (images,))[0], quantize(parts[1], (logits, features))[0]]
            return target.export(Exportable(parts[:1], parts[1], stage.network.shape, 1.0, self.precision, native))

    def describe_latency(self) -> LatencySource:
        """Return what latencies are measured on."""
        return {**latency.describe(), "command": True} if self.latency_command else latency.describe()
