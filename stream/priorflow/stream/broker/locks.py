"""Locks on files, which end with the process that holds them."""

from typing import IO

from priorflow.stream.errors import Failure


def lock(file: IO[str], wait: bool) -> None:
    """Hold `file` until it is closed. Without `wait`, raise `BlockingIOError` if it is taken."""
    try:
        import fcntl
    except ImportError:
        # The guard that ends a node's JVM needs /bin/sh too, so another lock would not be enough.
        raise Failure(
            "a local Kafka runs only on Linux and macOS.\n"
            "On Windows, use WSL, or start the compose file's with `docker compose up kafka`."
        ) from None
    fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
