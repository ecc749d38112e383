"""The `ethio` command: parsing, and turning errors into one message."""

import io
import os
import sys
from collections.abc import Sequence

from ethio_lightning.cli.arguments import build_parser
from ethio_lightning.errors import EthioError


def run(arguments: Sequence[str]) -> int:
    """Run one command, and give its exit status."""
    parser = build_parser()
    options = vars(parser.parse_args(arguments))
    from ethio_lightning.cli import verbs

    try:
        return getattr(verbs, options.pop("verb"))(**options) or 0
    except EthioError as error:
        message = str(error)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
    except UnicodeEncodeError as error:
        text = error.object[max(error.start - 40, 0) : error.end]
        message = f"{text!a} ends in something that is not valid Unicode. Mend that name or text."
    except KeyboardInterrupt:
        print("ethio: interrupted.", file=sys.stderr)
        return 130
    print(f"ethio: {message}", file=sys.stderr)
    return 1


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Batch jobs often have an ASCII locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    status = run(sys.argv[1:])
    if sys.argv[1:2] == ["train"]:
        # All is saved by now. Tearing down a process group whose peer has died, or a stuck W&B, could hang the job.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status
