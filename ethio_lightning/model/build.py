"""Making the model that a recipe starts from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers

from ethio_lightning import hub
from ethio_lightning.config import ModelConfig
from ethio_lightning.errors import EthioError
from ethio_lightning.model import store
from ethio_lightning.model.acoustic import AcousticModel
from ethio_lightning.text.vocabulary import LONG_SOUNDS, Vocabulary

_SMALL = {"hidden_size": 96, "intermediate_size": 192, "num_attention_heads": 2, "num_hidden_layers": 2}
_SMALL_FRONT_END = {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
_MMS = {"model_type": "wav2vec2", "do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
_LARGE = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16, "num_hidden_layers": 24}
RANDOM_ENCODERS: dict[str, dict[str, Any]] = {
    "random-tiny": {"model_type": "wav2vec2-bert", "conv_depthwise_kernel_size": 15} | _SMALL,
    "random-tiny-mms": _MMS | _SMALL | _SMALL_FRONT_END,
    "random-tiny-hubert": {"model_type": "hubert"} | _SMALL | _SMALL_FRONT_END,
    "random-w2v-bert": {"model_type": "wav2vec2-bert"} | _LARGE,
    "random-mms-300m": _MMS | _LARGE | {"activation_dropout": 0.0},
}
"""Encoders with random weights, which need no download: for the demo, trial runs and benchmarks."""

_OFF_IN_THE_PAPER = ("attention_dropout", "hidden_dropout", "feat_proj_dropout")
_LEFT_IN_THE_PAPER = ("activation_dropout", "conformer_conv_dropout", "final_dropout")


def encoder_folder(settings: ModelConfig, *, download: bool = True) -> Path | None:
    return None if settings.encoder in RANDOM_ENCODERS else hub.model_folder(settings.encoder, download=download)


def _configure(config: Any, settings: ModelConfig) -> None:
    if settings.layers is not None:
        if settings.layers > config.num_hidden_layers:
            raise EthioError(f"model.layers={settings.layers}, but {settings.encoder} has {config.num_hidden_layers}.")
        config.num_hidden_layers = settings.layers
    if config.model_type == "wav2vec2-bert":
        if settings.adapter is not None and settings.adapter != config.add_adapter:
            config.add_adapter = settings.adapter
            config.output_hidden_size = config.hidden_size
        if config.add_adapter and settings.adapter_width:
            if settings.adapter_width % config.num_attention_heads:
                raise EthioError(f"model.adapter_width must be a multiple of the {config.num_attention_heads} heads.")
            config.output_hidden_size = settings.adapter_width
    elif settings.adapter:
        raise EthioError(
            f"model.adapter is for w2v-BERT. On {settings.encoder} it would leave 6.25 frames a second, "
            "too few to align most transcripts to. Set model.adapter=false."
        )
    rates = dict.fromkeys(_OFF_IN_THE_PAPER, 0.0)
    if settings.dropout is not None:
        rates = dict.fromkeys([*_OFF_IN_THE_PAPER, *_LEFT_IN_THE_PAPER], settings.dropout)
    config.update({name: rate for name, rate in rates.items() if hasattr(config, name)})
    config.update({"layerdrop": 0.0, "mask_time_prob": 0.0, "mask_feature_prob": 0.0, "ctc_loss_reduction": "mean"})


def _new_extractor(config: Any) -> Any:
    if config.model_type == "wav2vec2-bert":
        return transformers.SeamlessM4TFeatureExtractor(padding_value=1.0)
    return transformers.Wav2Vec2FeatureExtractor(return_attention_mask=config.feat_extract_norm == "layer")


def _give_head(stock: Any, vocabulary: Vocabulary, kept_rows: int) -> None:
    old, new = stock.lm_head, torch.nn.Linear(stock.lm_head.in_features, len(vocabulary.tokens))
    with torch.no_grad():
        new.weight.normal_(std=stock.config.initializer_range)
        new.bias.zero_()
        if kept_rows:
            # A new symbol starts as the average of the trained ones: never the likeliest, and so it changes no text.
            new.weight[:], new.bias[:] = old.weight.mean(0), old.bias.mean()
            new.weight[:kept_rows], new.bias[:kept_rows] = old.weight, old.bias
    stock.lm_head = new
    ids = {"pad_token_id": vocabulary.blank, "bos_token_id": None, "eos_token_id": None}
    stock.config.update(ids | {"vocab_size": len(vocabulary.tokens)})


def build_model(settings: ModelConfig, seed: int, languages: Iterable[str], letters: Iterable[str]) -> AcousticModel:
    """`languages` get a tag and `letters` a symbol, where the vocabulary has none."""
    folder = encoder_folder(settings)
    config = (
        store.read_config(folder) if folder else transformers.AutoConfig.for_model(**RANDOM_ENCODERS[settings.encoder])
    )
    if config.model_type not in {"wav2vec2-bert", "wav2vec2", "hubert"}:
        raise EthioError(
            f"{settings.encoder} is a {config.model_type} model. Train w2v-BERT, wav2vec 2.0, MMS or HuBERT."
        )
    _configure(config, settings)
    if not settings.keep_head:
        start = Vocabulary.published(tags=settings.lid_token)
        config.vocab_size = len(start.tokens)
    elif folder:
        start = store.read_vocabulary(folder, config)
    else:
        raise EthioError("model.keep_head needs a trained model as model.encoder.")
    vocabulary = start.extended(
        languages if settings.lid_token else (), [*letters, *(LONG_SOUNDS if settings.long_sounds else ())]
    )
    torch.manual_seed(seed)
    if folder:
        stock = store.read_stock(folder, config, () if settings.keep_head else ("lm_head.", "adapter."))
    else:
        stock = transformers.AutoModelForCTC.from_config(config)
    _give_head(stock, vocabulary, len(start.tokens) if settings.keep_head else 0)
    has_extractor = folder and any(folder.glob("*processor_config.json"))
    extractor = store.read_extractor(folder) if folder and has_extractor else _new_extractor(config)
    model = AcousticModel(stock, extractor, vocabulary)
    if settings.trained_layers is not None:
        model.freeze_bottom(max(len(model.encoder.layers) - settings.trained_layers, 0))
    if settings.shared_geez_rows:
        model.share_geez_rows()
    model.layerdrop = settings.layerdrop
    # `from_pretrained` returns a model in eval mode, and Lightning would leave its dropout off.
    return model.train()
