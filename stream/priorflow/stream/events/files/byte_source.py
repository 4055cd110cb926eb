"""A file or standard input as blocks of UTF-8, whatever its compression and encoding."""

import codecs
import gzip
import io
import os
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from priorflow.stream.errors import Failure, UsageError

BLOCK_BYTES = 2 << 20
ENCODING_HINT = "name the file's encoding with --encoding, such as cp1252 or utf-16"

_GZIP = b"\x1f\x8b"


class ByteSource:
    def __init__(self, name: str, encoding: str, twice: bool = False) -> None:
        """Open the file. A pipe that is to be read `twice` is copied to a temporary file."""
        self.name = "standard input" if name == "-" else name
        try:
            "a".encode(encoding)
        except LookupError, ValueError:
            raise UsageError(f"unknown encoding {encoding!r}; try cp1252 or utf-16") from None
        self._encoding = codecs.lookup(encoding).name
        self._opened = ExitStack()
        try:
            self._file = sys.stdin.buffer if name == "-" else self._own(Path(name).open("rb"))  # noqa: SIM115
        except OSError as error:
            raise UsageError(f"cannot read {name}: {error.strerror}") from None
        self.size = None if name == "-" else _size(self._file)
        if twice and self.size is None:
            with self._reading():
                pipe, self._file = self._file, self._own(tempfile.TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(pipe, self._file)
            self.size = self._file.tell()
            self._file.seek(0)
        self._begin()

    def rewind(self) -> None:
        self._file.seek(0)
        self._begin()

    def close(self) -> None:
        self._opened.close()

    def starts_with(self, magic: bytes | tuple[bytes, ...]) -> bool:
        with self._reading():
            return bool(self._stream.peek(8).startswith(magic))

    def blocks(self) -> Iterator[bytes]:
        """Yield the text as UTF-8, without a byte-order mark.

        A file said to be UTF-8 is passed on unchecked.
        """
        with self._reading():
            if self._encoding in ("utf-8", "utf-8-sig"):
                blocks = self._bytes()
            else:
                text = io.TextIOWrapper(self._stream, self._encoding, newline="")
                blocks = map(str.encode, iter(partial(text.read, BLOCK_BYTES), ""))
            yield next(blocks, b"").removeprefix(codecs.BOM_UTF8)
            yield from blocks

    def seekable(self) -> IO[bytes]:
        """Return the bytes as a seekable file, which for a pipe or gzip is a temporary copy."""
        if self.size is not None and not self._zipped:
            return self._file
        with self._reading():
            copy = self._own(tempfile.TemporaryFile())  # noqa: SIM115
            copy.writelines(self._bytes())
        return copy

    def not_utf8(self, line: int) -> UsageError:
        return UsageError(f"{self.name}: line {line} is not UTF-8 text; {ENCODING_HINT}")

    def _begin(self) -> None:
        self.counter = _Counter(self._file)
        self._stream: Any = io.BufferedReader(self.counter)
        self._zipped = self.starts_with(_GZIP)
        if self._zipped:
            self._stream = gzip.GzipFile(fileobj=self._stream)

    def _bytes(self) -> Iterator[bytes]:
        return iter(partial(self._stream.read, BLOCK_BYTES), b"")

    def _own(self, file: IO[bytes]) -> IO[bytes]:
        return self._opened.enter_context(file)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise UsageError(f"{self.name} is not {self._encoding} text; {ENCODING_HINT}") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise Failure(f"{self.name} is a damaged or unfinished gzip file: {error}") from None
        except OSError as error:
            raise Failure(f"cannot read {self.name}: {error.strerror}") from None


class _Counter(io.RawIOBase):
    """Counts the bytes read, which a pipe can't tell."""

    def __init__(self, file: Any) -> None:
        self._file, self.position = file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._file.readinto(buffer)
        self.position += size
        return size


def _size(file: IO[bytes]) -> int | None:
    status = os.fstat(file.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) else None
