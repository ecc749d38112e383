"""The only code that downloads: models and corpus files from the Hugging Face hub."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ethio_lightning.errors import EthioError, first_line

_SMALL_FILES = ["*.json", "*.txt", "*.model"]
# Pickled weights only where a model has no others; Transformers reads them with `weights_only`.
_WEIGHTS = ["model*.safetensors", "pytorch_model*.bin"]
_LONGEST_WAIT_SECONDS = 24 * 3600


@contextmanager
def _reaching(name: str) -> Iterator[None]:
    import httpx2
    from huggingface_hub import constants
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled

    # Sites with a slow mirror set these to "for ever", which overflows the wait for a connection.
    for limit in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, limit, min(getattr(constants, limit), _LONGEST_WAIT_SECONDS))
    try:
        yield
    except (httpx2.HTTPError, HfHubHTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled) as error:
        raise EthioError(
            f"{name} is not on this machine and could not be downloaded ({first_line(error)}). "
            f"Check the name, or run `ethio fetch {name}` where there is a network."
        ) from error


def weight_files(folder: Path) -> list[Path]:
    """The files that hold a model's weights; none if a download left some out."""
    for pattern in _WEIGHTS:
        index = folder / f"{pattern.replace('*', '')}.index.json"
        names = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else [pattern.replace("*", "")]
        if all((folder / name).exists() for name in names):
            return [folder / name for name in sorted(set(names))]
    return []


def has_language_adapters(folder: Path) -> bool:
    """MMS keeps a vocabulary for each language, and an adapter's file with it."""
    vocabulary = folder / "vocab.json"
    return vocabulary.exists() and any(
        isinstance(entry, dict) for entry in json.loads(vocabulary.read_bytes()).values()
    )


def _adapter_files(folder: Path, languages: Sequence[str]) -> list[str]:
    known = json.loads((folder / "vocab.json").read_bytes()) if languages and has_language_adapters(folder) else ()
    return [f"adapter.{code}.safetensors" for code in languages if code in known]


def model_folder(name: str | Path, languages: Sequence[str] = (), *, download: bool = True) -> Path:
    """The folder of a model, given as a folder or a hub id. A cached model is used without asking the hub."""
    folder = Path(name)
    if folder.is_dir():
        if not (folder / "config.json").exists():
            hint = f" Did you mean {folder / 'model'}?" if (folder / "model").is_dir() else ""
            raise EthioError(f"{folder} is not a model: it has no config.json.{hint}")
        return folder
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(name)) or folder.name == "model":
        raise EthioError(f"No model at {name}. Give a folder, or a hub id such as facebook/w2v-bert-2.0.")
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    if isinstance(config := try_to_load_from_cache(str(name), "config.json"), str):
        folder = Path(config).parent
        whole = weight_files(folder) and any(folder.glob("*processor_config.json"))
        if whole and all((folder / file).exists() for file in _adapter_files(folder, languages)):
            return folder
    if not download:
        raise EthioError(f"{name} is not on this machine. Run `ethio fetch {name}` where there is a network.")
    adapters = [f"adapter.{code}.safetensors" for code in languages]
    with _reaching(str(name)):
        for weights in _WEIGHTS:
            folder = Path(snapshot_download(str(name), allow_patterns=[*_SMALL_FILES, weights, *adapters]))
            if weight_files(folder):
                return folder
    raise EthioError(f"{name} has no weights in Transformers' format. Check the name, or run `ethio fetch {name}`.")


def model_revision(folder: Path) -> str | None:
    return folder.name if folder.parent.name == "snapshots" else None


def keep_transfers_in(folder: Path) -> None:
    """Xet's chunks and logs would otherwise land in the home folder, whose quota a corpus fills."""
    os.environ.setdefault("HF_XET_CACHE", str(folder.absolute() / "xet"))


def list_corpus(name: str, repository: str, revision: str | None) -> tuple[str, list[str]]:
    """The commit that a revision names, and the files there."""
    from huggingface_hub import HfApi

    with _reaching(name):
        info = HfApi().dataset_info(repository, revision=revision)
    return str(info.sha), sorted(file.rfilename for file in info.siblings or [])


def download_corpus_file(name: str, repository: str, revision: str, file: str, folder: Path) -> Path:
    from huggingface_hub import hf_hub_download

    with _reaching(name):
        return Path(hf_hub_download(repository, file, repo_type="dataset", revision=revision, local_dir=folder))
