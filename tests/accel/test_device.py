import pytest
import torch

from gatenas.accel import device
from gatenas.errors import GatenasError


def test_a_device_that_is_not_there_is_refused_with_both_numbers():
    with pytest.raises(GatenasError, match=rf"cuda:99 is not available: PyTorch sees {device.gpu_count()} cuda"):
        device.pick_device("cuda:99")


def test_a_driver_that_is_too_old_gives_the_cpu_and_the_reason(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    device._say_once.cache_clear()
    with caplog.at_level("INFO", "gatenas"):
        assert device.pick_device(None) == device.pick_device("auto") == torch.device("cpu")
    assert caplog.text.count("Update the NVIDIA driver") == 1
    with pytest.raises(GatenasError, match="Update the NVIDIA driver"):
        device.pick_device("cuda")


def test_tf32_comes_back_when_the_last_of_two_overlapping_blocks_ends():
    first, second = device.cudnn_settings(), device.cudnn_settings()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert not torch.backends.cudnn.allow_tf32
    second.__exit__(None, None, None)
    assert torch.backends.cudnn.allow_tf32
