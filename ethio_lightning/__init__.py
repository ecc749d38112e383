"""Speech recognition with language identification for Amharic, Tigrinya, Oromo, Sidaama and Wolaytta."""

from typing import TYPE_CHECKING

from ethio_lightning.errors import EthioError

if TYPE_CHECKING:
    from ethio_lightning.decode.recognizer import Recognizer

__all__ = ["EthioError", "Recognizer"]
__version__ = "0.1.0"


def __getattr__(name: str) -> type:
    # Imported on first use, so that `ethio --help` loads no numerical library.
    if name == "Recognizer":
        from ethio_lightning.decode.recognizer import Recognizer

        return Recognizer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
