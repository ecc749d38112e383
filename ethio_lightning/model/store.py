"""Models on disk, in Transformers' own CTC format."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from ethio_lightning import hub
from ethio_lightning.errors import EthioError, first_line, require_format
from ethio_lightning.files import Json, digest, replacing, sha256, share_like_its_folder
from ethio_lightning.model.acoustic import AcousticModel
from ethio_lightning.text.vocabulary import Vocabulary

FORMAT_VERSION = 1
WEIGHTS = "model.safetensors"


@contextmanager
def loading(name: str | Path) -> Iterator[None]:
    """Keep Transformers' reports off the screen, and turn its errors into one of ours."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise EthioError(f"{name} does not load as a speech model: {first_line(error)}") from error


def read_config(folder: Path) -> Any:
    with loading(folder):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if notes := getattr(config, "ethio", None):
        require_format(notes.get("format_version"), FORMAT_VERSION, folder)
    return config


def read_extractor(folder: Path) -> Any:
    with loading(folder):
        return transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)


def read_vocabulary(folder: Path, config: Any, **options: str) -> Vocabulary:
    """From the model's own tokenizer: the released models order their tags in different ways."""
    if not (folder / "vocab.json").exists():
        raise EthioError(f"{folder} is an encoder with no CTC vocabulary. Fine-tune it first with `ethio train`.")
    with loading(folder):
        tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(folder, **options)
    count = len(tokenizer.encoder) if options else config.vocab_size
    tokens = tuple(tokenizer.convert_ids_to_tokens(list(range(count))))
    space = tokenizer.word_delimiter_token if tokenizer.word_delimiter_token in tokens else " "
    if space not in tokens or tokenizer.pad_token not in tokens:
        raise EthioError(f"The vocabulary of {folder} has no word delimiter or no blank, so it is not one for CTC.")
    return Vocabulary(tokens, blank=tokens.index(tokenizer.pad_token), space=tokens.index(space))


def read_stock(folder: Path, config: Any, new_parts: tuple[str, ...] = ()) -> Any:
    """Only weights whose names hold one of `new_parts` may be missing: any other would silently be random."""
    with loading(folder):
        stock, report = transformers.AutoModelForCTC.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            trust_remote_code=False,
        )
    absent = [*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])]
    if absent := [name for name in absent if not any(part in name for part in (*new_parts, "masked_spec_embed"))]:
        raise EthioError(
            f"{folder} lacks {len(absent)} of its weights, among them {min(absent)}. Fetch or train it again."
        )
    return stock


def load_model(folder: Path) -> AcousticModel:
    config = read_config(folder)
    vocabulary = read_vocabulary(folder, config)
    return AcousticModel(read_stock(folder, config), read_extractor(folder), vocabulary).eval()


def weights_digest(folder: Path) -> str:
    # The hub's cache names each file by its SHA-256.
    paths = [path.resolve() for path in hub.weight_files(folder)]
    digests = [path.name if path.parent.name == "blobs" and len(path.name) == 64 else sha256(path) for path in paths]
    return digests[0] if len(digests) == 1 else digest(digests)


def _write_description(model: AcousticModel, folder: Path, notes: Json) -> None:
    folder.mkdir()
    vocabulary, config = model.vocabulary, model.stock.config
    config.architectures = [type(model.stock).__name__]
    config.ethio = {"format_version": FORMAT_VERSION} | notes
    config.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(vocabulary.tokens)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(
        folder / "vocab.json",
        bos_token=None,
        eos_token=None,
        unk_token=vocabulary.tokens[vocabulary.unknown],
        pad_token=vocabulary.tokens[vocabulary.blank],
        word_delimiter_token=vocabulary.tokens[vocabulary.space],
        clean_up_tokenization_spaces=False,
    )
    conformer = config.model_type == "wav2vec2-bert"
    processor = transformers.Wav2Vec2BertProcessor if conformer else transformers.Wav2Vec2Processor
    processor(model.encoder.extractor, tokenizer).save_pretrained(folder)
    model.encoder.extractor.save_pretrained(folder)


def write_tensors(path: Path, tensors: Mapping[str, torch.Tensor], notes: Json) -> None:
    try:
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path, notes)
    except SafetensorError as error:
        raise OSError(first_line(error)) from error
    share_like_its_folder(path)


def save_model(
    model: AcousticModel, weights: Mapping[str, torch.Tensor], folder: Path, notes: Json, standing: Json
) -> None:
    """`standing` (the step and its scores) goes inside the weights' file, so that the two always agree."""
    metadata = {"ethio": json.dumps(standing)}
    if (folder / WEIGHTS).exists():
        # A folder cannot be renamed over another, and only the weights change within a run.
        with replacing(folder / WEIGHTS) as draft:
            write_tensors(draft, weights, metadata)
    else:
        with replacing(folder) as draft:
            _write_description(model, draft, notes)
            write_tensors(draft / WEIGHTS, weights, metadata)


def read_standing(folder: Path) -> Json:
    if not (folder / WEIGHTS).exists():
        return {}
    with loading(folder), safe_open(folder / WEIGHTS, "pt") as file:
        return dict(json.loads((file.metadata() or {}).get("ethio", "{}")))
