import json
import socket

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from ethio_lightning import hub
from ethio_lightning.errors import EthioError
from ethio_lightning.evaluate import baselines
from ethio_lightning.evaluate.run import Request, StoppedError, evaluate, load_system
from ethio_lightning.signals import StopRequest
from tests.support import demo_clips, jsonl, samples_of, write_manifest
from tests.support.processes import run_ranks


def texts(result):
    return [(row["id"], row["hypothesis"], row["status"]) for row in jsonl(result / "rows.jsonl")]


def system_of(result):
    return json.loads((result / "system.json").read_text())


def test_ranks_and_restarts_give_the_one_rank_result(ethio, babbler, shards, tmp_path):
    ethio("evaluate", babbler, shards, "--out", tmp_path / "whole")
    stop = StopRequest()
    stop.signal = 15
    with pytest.raises(StoppedError):
        evaluate(Request(str(babbler), shards, tmp_path / "parts"), stop)
    ethio("report", tmp_path / "parts", "--out", tmp_path / "report", fails="unfinished")
    outcomes = run_ranks(3, "evaluate", babbler, shards, "--out", tmp_path / "parts")
    assert "Going on after" in outcomes[0].err
    assert any("All (micro)" in outcome.out for outcome in outcomes)
    assert texts(tmp_path / "parts") == texts(tmp_path / "whole")
    assert system_of(tmp_path / "parts")["network"]["finished_offline"]
    ethio("evaluate", babbler, shards, "--out", tmp_path / "whole", "--precision", "bf16", fails="another precision")
    ethio("evaluate", babbler, shards, "--out", tmp_path / "none", "--split", "extra", fails="has no extra clips")


def test_a_dead_clip_counts_as_deletions(ethio, babbler, tmp_path):
    first, second = demo_clips("test", 2)
    ethio("pack", write_manifest(tmp_path, [first | {"audio": b"dead"}, second]), "--out", tmp_path / "shards")
    assert "1 unreadable" in ethio("evaluate", babbler, tmp_path / "shards", "--out", tmp_path / "result").out
    scores = json.loads((tmp_path / "result/scores.json").read_text())
    assert scores["paper"]["languages"]["amh"]["deletions"] == 4


def test_a_planted_connection_is_seen(babbler, shards, tmp_path):
    request = Request(str(babbler), shards, tmp_path, languages=["amh"])
    system = load_system(request, [])
    transcribe = system.transcribe
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def leaking(*arguments):
            with socket.create_connection(listener.getsockname()) as connection:
                connection.sendall(b"12345")
            return transcribe(*arguments)

        system.transcribe = leaking
        evaluate(request, system=system)
        observed = system_of(tmp_path)["network"]
        assert (observed["destinations"], observed["finished_offline"]) == (
            {f"127.0.0.1:{listener.getsockname()[1]}": 15},
            False,
        )


@pytest.fixture(scope="module")
def whisper():
    try:
        return hub.model_folder("openai/whisper-tiny")
    except EthioError as error:
        pytest.skip(str(error))


def test_the_real_whisper_says_what_stock_says(whisper):
    clip = samples_of(demo_clips("test", 3)[2])
    (ours,) = baselines.Whisper(whisper, "cpu", "32-true").transcribe([clip], ["eng"])
    stock = transformers.pipeline("automatic-speech-recognition", str(whisper))
    assert ours.text == stock(clip, generate_kwargs={"language": "en", "num_beams": 1})["text"].strip() != ""


def test_whisper_at_its_limit_is_marked_and_scored(ethio, whisper, tmp_path):
    sizes = {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(transformers.AutoConfig.from_pretrained(whisper, **sizes))
    model.generation_config = transformers.GenerationConfig.from_pretrained(whisper, max_length=20)
    model.generation_config.suppress_tokens = list(range(50257, 51865))
    model.save_pretrained(tmp_path / "model")
    transformers.AutoProcessor.from_pretrained(whisper).save_pretrained(tmp_path / "model")
    ethio("pack", write_manifest(tmp_path, demo_clips("test", 2)), "--out", tmp_path / "shards")
    printed = ethio(
        "evaluate", tmp_path / "model", tmp_path / "shards", "--out", tmp_path / "result", "--precision", "fp32"
    ).out
    assert [(len(text) > 400, status) for _, text, status in texts(tmp_path / "result")] == [
        (True, "truncated"),
        (True, "unsupported"),
    ]
    assert system_of(tmp_path / "result")["max_tokens"] == 448
    assert "Tigrinya (unsupported)" in printed


def test_mms_uses_each_languages_own_adapter(ethio, shards, tmp_path):
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "conv_dim": [8] * 7,
    }
    letters = {"eng": "xyz", "amh": "ሰላምነው", "orm": "abcdefg"}
    vocabularies = {
        code: {token: index for index, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", *own])}
        for code, own in letters.items()
    }
    for code in ("amh", "orm", "eng"):
        config = transformers.Wav2Vec2Config(
            **sizes, do_stable_layer_norm=True, adapter_attn_dim=4, vocab_size=len(vocabularies[code])
        )
        model = transformers.Wav2Vec2ForCTC(config)
        save_file(
            {name: torch.randn_like(weight) for name, weight in model._get_adapters().items()},
            tmp_path / f"adapter.{code}.safetensors",
        )
    model.save_pretrained(tmp_path)
    (tmp_path / "vocab.json").write_text(json.dumps(vocabularies))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json", target_lang="eng")
    transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(tmp_path)
    system, clip = baselines.Mms(str(tmp_path), ["amh", "orm"], "cpu", "32-true"), samples_of(demo_clips("test", 1)[0])
    stock = transformers.pipeline("automatic-speech-recognition", str(tmp_path))
    for code in ("amh", "orm", "amh"):
        (ours,) = system.transcribe([clip], [code])
        loaded = system.stock.state_dict()
        assert all(
            loaded[name].equal(weight) for name, weight in load_file(tmp_path / f"adapter.{code}.safetensors").items()
        )
        stock.model.load_adapter(code)
        stock.tokenizer.set_target_lang(code)
        assert ours.text.split() == stock(clip)["text"].split() != []
    ethio("evaluate", tmp_path, shards, "--out", tmp_path / "result")
    assert json.loads((tmp_path / "result/scores.json").read_text())["unsupported_languages"] == ["tir", "sid", "wal"]


def test_seamless_is_told_its_own_code_for_the_language(ethio, shards, tmp_path):
    words = ["<pad>", "<unk>", "<s>", "</s>", "▁", "a", "b", "▁a", "__amh__", "__gaz__"]
    tokenizer = transformers.SeamlessM4TTokenizer(
        {word: index for index, word in enumerate(words)}, [("▁", "a")], src_lang="amh", tgt_lang="amh"
    )
    sizes = dict.fromkeys(
        ["speech_encoder_layers", "decoder_layers", "speech_encoder_attention_heads", "decoder_attention_heads"], 1
    )
    sizes |= dict.fromkeys(
        ["hidden_size", "speech_encoder_intermediate_size", "decoder_ffn_dim", "max_position_embeddings"], 16
    )
    torch.manual_seed(0)
    model = transformers.SeamlessM4Tv2ForSpeechToText(transformers.SeamlessM4Tv2Config(vocab_size=len(words), **sizes))
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=3, eos_token_id=3, pad_token_id=0, suppress_tokens=[0, 1, 2, 3, 4, 8, 9]
    )
    model.generation_config.text_decoder_lang_to_code_id = {"amh": 8, "gaz": 9}
    model.save_pretrained(tmp_path / "model")
    transformers.SeamlessM4TProcessor(transformers.SeamlessM4TFeatureExtractor(), tokenizer).save_pretrained(
        tmp_path / "model"
    )
    ethio("evaluate", tmp_path / "model", shards, "--out", tmp_path / "result")
    found = {(row["language"], bool(row["hypothesis"]), row["status"]) for row in jsonl(tmp_path / "result/rows.jsonl")}
    assert found == {("amh", True, "truncated"), ("orm", True, "truncated")} | {
        (code, False, "unsupported") for code in ("tir", "sid", "wal")
    }
