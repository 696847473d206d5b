"""Open a file that may be compressed. Reading a truncated one raises `EOFError`."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import zstandard

_ZSTD_INPUT_BYTES = 2**12
"""Small, because one call decompresses its whole input, by a factor of up to 32,768."""


class _ZstdReader(io.RawIOBase):
    """`zstandard.open` reports the end of a truncated frame as the end of the file."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        self._chunks = self._decompress_chunks()
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._pending = self._pending or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._pending))
        buffer[:size], self._pending = self._pending[:size], self._pending[size:]
        return size

    def close(self) -> None:
        self._file.close()
        super().close()

    def _decompress_chunks(self) -> Iterator[bytes]:
        frame, unused = None, b""
        while data := unused or self._file.read(_ZSTD_INPUT_BYTES):
            frame = frame or zstandard.ZstdDecompressor().decompressobj()
            if chunk := frame.decompress(data):
                yield chunk
            frame, unused = (None, frame.unused_data) if frame.eof else (frame, b"")
        if frame is not None:
            raise EOFError("Compressed file ended before the end of its Zstandard frame")


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: io.BufferedReader(_ZstdReader(path)),
}


def open_decompressed(path: Path) -> io.BufferedReader:
    opener = OPENERS.get(path.suffix.lower())
    return opener(path) if opener else path.open("rb")
