"""A step on tensors that claim to be on CUDA and hold no data: none is on the wrong device or of the wrong type."""

import contextlib
from graphlib import TopologicalSorter
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves

from gatenas.trainers import loop, start
from gatenas.trainers.batches import DeviceDataset
from gatenas.trainers.frozen import FrozenStages


@torch.no_grad()
def backward(loss):
    """Run autograd's own nodes from Python. Its engine asks the driver about streams, and so cannot run here."""
    edges, todo = {}, [loss.grad_fn]
    while todo:
        if (node := todo.pop()) not in edges:
            edges[node] = [earlier for earlier, _ in node.next_functions if earlier]
            todo += edges[node]
    grads = {(loss.grad_fn, 0): torch.ones_like(loss)}
    for node in reversed(list(TopologicalSorter(edges).static_order())):
        inputs = [grads.pop((node, k), None) for k in range(len(node._input_metadata))]
        if hasattr(node, "variable"):
            node.variable.grad = torch.empty_like(node.variable).copy_(*inputs)
            continue
        for edge, grad in zip(node.next_functions, tree_leaves([node(*inputs)]), strict=True):
            if edge[0] and grad is not None:
                wanted = edge[0]._input_metadata[edge[1]]
                grad = grad.sum_to_size(wanted.shape).to(wanted.dtype)
                grads[edge] = grads[edge] + grad if edge in grads else grad


@contextlib.contextmanager
def fake_gpu():
    cuda = {
        "get_device_capability": lambda *_: (9, 0),
        "is_bf16_supported": lambda **_: True,
        "mem_get_info": lambda *_: (2**36, 2**36),
        "current_stream": mock.Mock(),
    }
    with (
        torch.library._scoped_library("aten", "IMPL") as library,
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False),
        mock.patch.object(torch.Tensor, "backward", backward),
        FakeTensorMode(allow_non_fake_inputs=True),
    ):
        for name in ("sgd", "adam", "adamw"):  # these lack a shape rule
            library.impl(f"_fused_{name}_.tensor_lr", lambda *_, **__: None, "Meta", allow_override=True)
        yield


def fake_step(job, images):
    dataset = DeviceDataset(images, torch.device("cuda", 0))
    network = start.initial_network(job, dataset)  # real, so that `.to` makes new parameters and does not swap them
    with (
        mock.patch.object(start, "initial_network", lambda *_: network),
        mock.patch.object(loop.copy, "deepcopy", lambda teacher: teacher),
        mock.patch.object(FrozenStages, "_key", lambda *_: "the same"),  # a hash of values
        mock.patch.object(torch.Tensor, "any", lambda _: True),  # whether a filter is all zeros
        fake_gpu(),
    ):
        trainer = loop.Trainer(job, dataset, capture=False)
        with mock.patch.object(torch.nn.Module, "to"), trainer.fast_paths:  # fake tensors cannot move back
            trainer._training_mode()
            trainer._load_steps(None)
            trainer.step()
    return trainer


def test_a_step_stays_on_the_gpu(job, colour):
    trainer = fake_step(job, colour)
    assert {tensor.device.type for tensor in (trainer.totals, *trainer.network.buffers())} == {"cuda"}


def test_a_planted_tensor_on_the_cpu_is_caught(make_job, colour):
    augment = loop.augment
    with (
        mock.patch.object(loop, "augment", lambda *a: augment(*a) * torch.ones(8)),
        pytest.raises(RuntimeError, match="evice"),
    ):
        fake_step(make_job(), colour)
