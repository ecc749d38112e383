import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._dynamo.testing import CompileCounterWithBackend

from ethio_lightning.config import ModelConfig, TrainConfig
from ethio_lightning.errors import EthioError
from ethio_lightning.model import attention, device, gpu
from ethio_lightning.model.build import build_model
from ethio_lightning.model.packed import Packed, dropout
from ethio_lightning.model.store import load_model
from ethio_lightning.train import memory
from tests.support import demo_clips, samples_of

TARGET = [411, 0, 30, 30, 31]
MODELS = {
    "w2v-bert": ModelConfig("random-tiny", adapter=True, dropout=0.0),
    "narrow adapter": ModelConfig("random-tiny", adapter=True, adapter_width=32, dropout=0.0),
    "no adapter": ModelConfig("random-tiny", dropout=0.0),
    "mms": ModelConfig("random-tiny-mms", dropout=0.0),
    "hubert": ModelConfig("random-tiny-hubert", dropout=0.0),
    "true weights": ModelConfig(layers=2, adapter=True, dropout=0.0),
}


def clips_of_every_parity():
    """Filterbank frames of each remainder by four: with and without a masked frame, before and after the adapter."""
    speech = np.concatenate([samples_of(clip) for clip in demo_clips("train", 4)])
    return [speech[: 400 + 160 * (frames - 1)] for frames in (400, 37, 190, 183)]


def relative_error(ours, theirs):
    return float((ours - theirs).norm().detach() / theirs.norm().detach())


@pytest.mark.parametrize("name", MODELS)
def test_logits_and_gradients_are_stocks_on_each_clip_alone(name):
    try:
        model = build_model(MODELS[name], 0, [], [])
    except EthioError as error:
        if name != "true weights":
            raise
        pytest.skip(str(error))
    clips = clips_of_every_parity()
    logits = model(Packed.join([model.inputs(clip) for clip in clips]))
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    gradients = torch.autograd.grad(model.losses(logits, [TARGET] * 4).sum(), list(trained.values()))
    for clip, ours in zip(clips, logits.clips(), strict=True):
        output = model.stock(
            **model.encoder.extractor(clip, sampling_rate=16000, return_tensors="pt"), labels=torch.tensor([TARGET])
        )
        output.loss.backward()
        assert relative_error(ours, output.logits[0]) < 2e-4
    assert model.encoder.output_lengths(np.array([len(clip) for clip in clips])).tolist() == list(logits.valid)
    for (name, weight), gradient in zip(trained.items(), gradients, strict=True):
        # Softmax ignores a key's bias, whose gradient is rounding alone.
        if not name.endswith(("linear_k.bias", "k_proj.bias")):
            assert relative_error(gradient, weight.grad) < 5e-3, name


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(2, 50), st.booleans()), min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from([500, 10**7]),
)
def test_banded_attention_equals_the_full_table(clips, keep, at_once):
    lengths, valid = tuple(length for length, _ in clips), tuple(length - masked for length, masked in clips)
    torch.manual_seed(0)
    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(sum(lengths), 12)] * 3 + [(10, 4)]
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "keeps_weights", lambda _: keep)
        patch.setitem(attention.SCORES_AT_ONCE, "cpu", at_once)
        attention._plan.cache_clear()
        ours = attention.attend(inputs[:3], lengths, valid, 3, positions=inputs[3], left=7)
    expected = []
    for *parts, count in zip(*(tensor.split(lengths) for tensor in inputs[:3]), valid, strict=True):
        query, key, value = (part.view(-1, 3, 4).transpose(0, 1) for part in parts)
        frame = torch.arange(query.shape[1])
        table = inputs[3][(frame - frame[:, None]).clamp(-7, 2) + 7]
        scores = (query @ key.mT + torch.einsum("hid,ijd->hij", query, table))[..., :count] / 2
        expected.append((scores.softmax(-1) @ value[:, :count]).transpose(0, 1).flatten(1))
    direction = torch.randn_like(ours)
    torch.testing.assert_close(ours, torch.cat(expected))
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs, direction), torch.autograd.grad(torch.cat(expected), inputs, direction)
    )


def test_attention_dropout_has_the_right_gradient():
    def attend(*inputs):
        torch.manual_seed(0)
        return attention.attend(inputs[:3], (5,), (4,), 1, 0.3, inputs[3], left=2)

    assert torch.autograd.gradcheck(
        attend, [torch.randn(rows, 2, dtype=torch.float64, requires_grad=True) for rows in (5, 5, 5, 4)]
    )


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    values = dropout(torch.ones(999, 101), torch.nn.Dropout(0.1))
    assert ((values == 0).float().mean(), values.mean()) == pytest.approx((0.1, 1), abs=0.005)


def test_recomputed_layers_give_the_same_gradients_with_dropout_on():
    model = build_model(ModelConfig("random-tiny", dropout=0.1), 0, [], [])
    inputs, found = Packed.join([model.inputs(clip) for clip in clips_of_every_parity()]), []
    for model.checkpointed_layers in (0, 2):
        torch.manual_seed(0)
        found.append(torch.autograd.grad(model.losses(model(inputs), [TARGET] * 4).sum(), list(model.parameters())))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(("name", "graphs"), [("no adapter", 3), ("mms", 2), ("hubert", 1)])
def test_one_compilation_serves_every_layer_and_length(name, graphs, monkeypatch, tmp_path):
    compiler = CompileCounterWithBackend("aot_eager")
    monkeypatch.setattr(
        torch,
        "compile",
        partial(lambda real, function, options, **rest: real(function, backend=compiler, **rest), torch.compile),
    )
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    plain, compiled = (build_model(MODELS[name], 0, [], []) for _ in range(2))
    gpu.compile_layers(compiled.encoder.layers)
    for compiled.checkpointed_layers, clip in enumerate(clips_of_every_parity()[:3]):
        for model in (plain, compiled):
            model.losses(model(model.inputs(clip)), [TARGET]).backward()
    assert compiler.frame_count == graphs
    torch.testing.assert_close(*([weight.grad for weight in model.parameters()] for model in (plain, compiled)))


@pytest.mark.parametrize("name", ["no adapter", "mms"])
def test_the_memory_plan_knows_what_a_layer_keeps(name):
    model, kept = build_model(MODELS[name], 0, [], []), {}
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: kept.setdefault(tensor.untyped_storage().data_ptr(), tensor) is None or tensor,
        lambda tensor: tensor,
    ):
        model.encoder.run_layer(Packed.single(torch.randn(1000, 96, requires_grad=True)), model.encoder.layers[0])
    planned = 20 * memory.layer_bytes_per_second(model, torch.device("cpu"), "32-true", 20)
    assert 0.7 < sum(tensor.untyped_storage().nbytes() for tensor in kept.values()) / planned < 1.1


def test_layers_are_recomputed_only_as_memory_demands(monkeypatch):
    with torch.device("meta"):
        model = build_model(ModelConfig("random-w2v-bert", adapter=True), 0, [], [])
    plans = []
    for gigabytes in (80, 24, 16):
        monkeypatch.setattr(memory, "total_memory", lambda _, size=gigabytes: size * 1e9)
        plans.append(memory.plan_memory(model, TrainConfig(), torch.device("cuda"), "bf16-mixed", 42, 1))
    assert [plan.checkpointed_layers > 0 for plan in plans] == [False, False, True]
    assert plans[0].micro_batch_seconds > 300 > plans[2].micro_batch_seconds >= 42


@pytest.mark.parametrize(
    ("capability", "precision"), [((6, 1), "32-true"), ((7, 5), "16-mixed"), ((8, 0), "bf16-mixed")]
)
def test_precision_follows_the_cards_real_capability(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert device.choose_precision("auto", torch.device("cuda")) == precision
    assert device.choose_precision("32-true", torch.device("cuda")) == "32-true"


def test_a_card_without_kernels_fails_the_check(ethio, shards, tmp_path, monkeypatch, capsys):
    from ethio_lightning.cli import run

    pretend = {
        "is_available": True,
        "device_count": 1,
        "get_device_capability": (7, 0),
        "get_arch_list": ["sm_75", "sm_80", "sm_120"],
    }
    for name, value in pretend.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert run(["check", "tiny", f"data.shards={shards}", f"run.dir={tmp_path}"]) == 1
    assert "cu126" in capsys.readouterr().out
    ethio("train", "tiny", f"data.shards={shards}", f"run.dir={tmp_path}", fails="cu126")
    device.require_kernels((8, 9), pretend["get_arch_list"])


def test_tags_are_read_from_the_models_own_tokenizer(babbler, tmp_path):
    folder = shutil.copytree(babbler, tmp_path / "model")
    for path in folder.glob("*.json"):
        path.write_text(path.read_text().replace("[AMH]", "[X]").replace("[WAL]", "[AMH]").replace("[X]", "[WAL]"))
    assert load_model(folder).vocabulary.languages[409] == "wal"
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | {"num_hidden_layers": 3})
    )
    with pytest.raises(EthioError, match="lacks"):
        load_model(folder)
