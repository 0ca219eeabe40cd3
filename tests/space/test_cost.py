import torch
from torch.utils.flop_counter import FlopCounterMode

from gatenas.space.cost import measure
from gatenas.space.network import build
from gatenas.space.spec import Architecture


def test_macs_are_counted_in_inference_mode_too():
    network = build(Architecture(width=4, depth=1, attention="dams", groups=2), (3, 16, 16), 5)
    with FlopCounterMode(display=False) as counter:
        network.eval()(torch.zeros(1, 3, 16, 16))
    with torch.inference_mode():
        assert measure(network).macs == counter.get_total_flops() // 2
