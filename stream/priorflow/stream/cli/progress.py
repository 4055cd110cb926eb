"""A progress bar follows the reading of files, on standard error if that is a terminal."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from priorflow.stream.events.files import EventFile


@contextmanager
def progress_bar(files: Sequence[EventFile]) -> Iterator[Callable[[], None]]:
    """Show the bar, and yield a function that brings it up to date."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    sizes = [file.size for file in files]
    parts = BarColumn(), DownloadColumn(), TimeRemainingColumn()
    with Progress(*parts, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None if None in sizes else sum(filter(None, sizes)))
        yield lambda: bar.update(task, completed=sum(file.position for file in files))
