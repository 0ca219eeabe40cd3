import pytest

from gatenas.deploy.costs import CostMeter
from gatenas.deploy.targets import flatbuffer, get_target
from gatenas.errors import GatenasError
from gatenas.exporting import qat
from gatenas.exporting.exporter import export_model
from gatenas.space.limits import Limits


@pytest.fixture(scope="module")
def small(make):
    try:
        get_target("litert").require()
    except GatenasError as error:
        pytest.skip(str(error))
    return make(channels=3, size=32, width=8, steps=20, trunk="inverted", attention="se", taps=True)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_file_is_checked_in_the_interpreter_and_is_as_estimated(small, precision, tmp_path, monkeypatch):
    monkeypatch.setattr(qat, "STEPS", 3)
    model, split = small
    result = export_model(model, path := tmp_path / "model.tflite", split, "litert", precision, split, max_drop=5)
    estimate = CostMeter(Limits(int8=precision == "int8")).estimate(model.network)
    assert result["agreement"] > 0.9 and result["bytes"] <= estimate.size_bytes
    assert flatbuffer.metadata(path.read_bytes())["classes"] == list(model.card.classes)
    if precision == "int8":
        assert result["peak_ram_bytes"] == pytest.approx(estimate.peak_ram_bytes, rel=0.15)
        assert result["float_operators"] == result["not_on_microcontrollers"] == []
    else:
        assert result["not_on_microcontrollers"] == ["DEQUANTIZE from fp16"]


def test_early_exit_is_refused_by_name(exiting, tmp_path):
    with pytest.raises(GatenasError, match="no early exit"):
        export_model(exiting[0], tmp_path / "model.tflite", exiting[1], "litert")
