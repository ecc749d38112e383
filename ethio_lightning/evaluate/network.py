"""Observing what this process sends while a system runs."""

import socket
import ssl
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any
from unittest.mock import patch

BLIND_SPOTS = (
    "Only Python's sockets in the evaluating process are watched, after the model has loaded. Native libraries that "
    "open their own sockets, other processes and network file systems are not, and no payload is decrypted."
)
_watchers: list[Counter[str]] = []


def _note(address: Any, size: int = 0) -> None:
    if isinstance(address, tuple) and address[0]:
        for sent in _watchers:
            sent[f"{address[0]}:{address[1]}"] += size


@cache
def _install_audit_hook() -> None:
    """Once, since an audit hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _watchers and event in {"socket.connect", "socket.sendto", "socket.sendmsg"}:
            _note(arguments[1])
        elif _watchers and event == "socket.getaddrinfo":
            _note(arguments[:2])

    sys.addaudithook(hook)


def _counting(send: Callable[..., Any]) -> Callable[..., Any]:
    def counted(connection: socket.socket, data: bytes, *rest: Any) -> Any:
        result = send(connection, data, *rest)
        with suppress(OSError):
            address = rest[-1] if rest and isinstance(rest[-1], tuple) else connection.getpeername()
            _note(address, memoryview(data).nbytes if result is None else result)
        return result

    return counted


@contextmanager
def observing() -> Iterator[Counter[str]]:
    """Yields the bytes sent to each destination; one that was only looked up or dialled has 0."""
    _install_audit_hook()
    sent: Counter[str] = Counter()
    with ExitStack() as patches:
        for kind, name in [*((socket.socket, name) for name in ("send", "sendall", "sendto")), (ssl.SSLSocket, "send")]:
            patches.enter_context(patch.object(kind, name, _counting(getattr(kind, name))))
        _watchers.append(sent)
        try:
            yield sent
        finally:
            _watchers.pop()
