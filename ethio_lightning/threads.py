"""Working ahead of a consumer."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def ahead[T, R](work: Callable[[T], R], items: Iterable[T], pool: ThreadPoolExecutor, count: int) -> Generator[R]:
    """Results in order, with `count` more under way. Closing it shuts the pool, and leaves no work running."""
    started: deque[Future[R]] = deque()
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > count:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
