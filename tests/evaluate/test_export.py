import sys
from importlib.util import find_spec

import pytest

from ethio_lightning import Recognizer
from ethio_lightning.decode import onnx_backend
from ethio_lightning.evaluate import export
from tests.support import demo_clips, samples_of


@pytest.mark.skipif(not find_spec("onnxruntime"), reason="onnxruntime has no build for this Python")
def test_a_mismatch_is_refused_and_leaves_nothing(ethio, shards, tmp_path, monkeypatch):
    model, out = tmp_path / "run/model", tmp_path / "onnx"
    settings = ["model.encoder=random-tiny-hubert", "model.layers=1", "train.max_steps=1", "train.batch_size=1"]
    ethio("train", "afrihubert", f"data.shards={shards}", f"run.dir={model.parent}", *settings)
    monkeypatch.setitem(export.MOST_INT8_CER, "demo", 0.0)
    ethio("export", model, "--onnx", out, fails="The int8 model differs")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    ethio("export", model, "--onnx", out, "--no-int8")
    clip, exported = samples_of(demo_clips("test", 1)[0]), Recognizer.load(out)
    assert exported.transcribe(clip).text == Recognizer.load(model).transcribe(clip).text != ""
    other = Recognizer.load(model).backend
    other.model.stock.lm_head.bias.data[0] += 5
    with pytest.raises(export.EthioError, match="probabilities differ"):
        export.compare(other, exported.backend, [clip], 0)


def test_on_a_python_without_onnxruntime_the_message_says_why(ethio, babbler, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_backend, "find_spec", lambda _: None)
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    ethio("export", babbler, "--onnx", tmp_path / "onnx", fails="no build for Python 3.15")
