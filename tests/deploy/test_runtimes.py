"""One ONNX file gives the same answers in the runtimes that people deploy to."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gatenas.deploy.inference import as_input
from gatenas.deploy.predict import probabilities
from gatenas.exporting.exporter import Exporter

NETWORKS = {
    "resnet-se": {"attention": "se", "channels": 3},
    "res2": {"attention": "res2", "trunk": "inverted"},
    "dams": {"attention": "dams"},
    "mams": {"attention": "mams", "structure": "B"},
    "vea": {"attention": "vea", "trunk": "factorized", "image_size": 16},
    "modular": {"trunk": "plain", "modules": 2, "views": 3, "gate": "sum"},
    "shares": {"modules": 2},
    "mobilenet": {"trunk": "timm:mobilenetv3_small_050", "pretrained": False, "stages": 3, "taps": True, "size": 32},
}


def opencv(path, images):
    network = pytest.importorskip("cv2").dnn.readNetFromONNX(str(path))
    return [network.setInput(image[None]) or network.forward()[0] for image in images]


def openvino(path, images):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "openvino_telemetry", None)  # OpenVINO then uses its own stub, which sends nothing
        core = pytest.importorskip("openvino").Core()
    compiled = core.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1})
    return compiled(images)[0]


def ncnn(path, images):
    library, folder = pytest.importorskip("ncnn"), Path(pytest.importorskip("importlib.util").find_spec("pnnx").origin)
    command = [folder.with_name("pnnx"), path.name, f"inputshape={[1, *images.shape[1:]]}".replace(" ", ""), "fp16=0"]
    subprocess.run(command, cwd=path.parent, check=True, capture_output=True)
    network = library.Net()
    network.opt.num_threads = 1
    network.opt.use_fp16_storage = network.opt.use_fp16_packed = network.opt.use_bf16_storage = False
    assert network.load_param(str(path.with_suffix(".ncnn.param"))) == 0
    assert network.load_model(str(path.with_suffix(".ncnn.bin"))) == 0
    answers = []
    for image in images:
        with network.create_extractor() as extractor:
            extractor.input("in0", library.Mat(image).clone())
            answers.append(np.array(extractor.extract("out0")[1]).ravel())
    return answers


@pytest.fixture(scope="module", params=NETWORKS)
def exported(request, make, tmp_path_factory):
    model, split = make(**NETWORKS[request.param])
    exporter, path = Exporter(model), tmp_path_factory.mktemp("runtimes") / "model.onnx"
    path.write_bytes(exporter.target.export(exporter.exportable()))
    split = split.subset(6)
    return path, as_input(split.take(slice(None))).contiguous().numpy(), probabilities(model, split)[0]


@pytest.mark.parametrize("runtime", [opencv, openvino, ncnn])
def test_the_answers_are_pytorchs(exported, runtime):
    path, images, expected = exported
    np.testing.assert_allclose(runtime(path, images), expected, atol=1e-3)
