import torch
from torch.utils.flop_counter import FlopCounterMode

from gatenas.space.cost import MacCounter, measure
from gatenas.space.network import build
from gatenas.space.spec import Architecture


def test_macs_are_counted_in_inference_mode_too():
    network = build(Architecture(width=4, depth=1, attention="dams", groups=2), (3, 16, 16), 5)
    with FlopCounterMode(display=False) as counter:
        network.eval()(torch.zeros(1, 3, 16, 16))
    with torch.inference_mode():
        assert measure(network).macs == counter.get_total_flops() // 2


@torch.no_grad()
def test_fused_attention_is_counted():
    tokens, width, hidden = 10, 16, 32
    x, layer = (
        torch.zeros(1, tokens, width),
        torch.nn.TransformerEncoderLayer(width, 2, hidden, batch_first=True).eval(),
    )
    attend, project, feed_forward = 2 * tokens**2 * width, 4 * tokens * width**2, 2 * tokens * width * hidden
    for run, macs in [
        (lambda: torch.nn.functional.scaled_dot_product_attention(x[None], x[None], x[None]), attend),
        (lambda: layer.self_attn(x, x, x, need_weights=False), attend + project),
        (lambda: layer(x), attend + project + feed_forward),
    ]:
        with MacCounter() as counter:
            run()
        assert counter.macs == macs
