"""Running ONNX graphs, and keeping the exporters' chatter and tracebacks off the user's screen."""

from __future__ import annotations

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, Any

from gatenas.errors import GatenasError

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor


@contextmanager
def quiet() -> Iterator[None]:
    """Silence warnings, logs and prints."""
    root, handler = logging.getLogger(), logging.NullHandler()
    disabled = root.manager.disable
    root.addHandler(handler)  # or a library's call of `logging.warning` installs a handler for good
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)
        root.removeHandler(handler)


@contextmanager
def export_errors(label: str, format: str) -> Iterator[None]:
    """Turn whatever an exporter or a runtime raises into a `GatenasError`. A user's module can raise anything."""
    try:
        yield
    except GatenasError:
        raise
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise GatenasError(f"{label} cannot be exported to {format}: {cause}") from error


def onnxruntime() -> Any:
    """Import ONNX Runtime, set to send no telemetry and to log only what is fatal, since errors are raised too."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(4)
    return onnxruntime


class Session:
    """An ONNX model on the CPU, called with tensors as a module is."""

    def __init__(self, content: bytes, threads: int = 1) -> None:
        ort = onnxruntime()
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # decoding needs the idle cores
        self.session = ort.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self.names = [value.name for value in self.session.get_inputs()]

    def inputs(self, *tensors: Tensor) -> dict[str, NDArray[Any]]:
        """Return tensors in the form that `session.run` takes."""
        return {name: tensor.contiguous().numpy() for name, tensor in zip(self.names, tensors, strict=True)}

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        import torch  # `predict` does without

        return tuple(map(torch.from_numpy, self.session.run(None, self.inputs(*inputs))))
