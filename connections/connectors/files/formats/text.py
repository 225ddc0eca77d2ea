"""A file's text, as UTF-8."""

import codecs
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cached_property, partial
from itertools import chain

import pyarrow as pa

from connections.connectors.files.formats.errors import InvalidFile
from connections.connectors.files.formats.file_types import marked_encoding
from connections.connectors.files.formats.limits import MAX_RECORD_BYTES, too_long
from connections.connectors.files.formats.table import Table

CHUNK_BYTES = 4 * 2**20

_FIRST_BYTES = 2**18
_SAMPLE_BYTES = 2**16
_USUAL = ("cp1252", "cp1250")
_RARER = (*(f"cp{number}" for number in (1251, 1253, 1254, 1255, 1256, 1257, 874, 932, 949)), "gb18030", "big5hkscs")
# A few accents fit many code pages about equally well.
_LEAD_OF_RARER = 1.7
_WORD_BYTES = b" " + bytes(range(64, 256))
_FOREIGN_WORDS = re.compile(rb"[\x80-\xff][@-~ \x80-\xff]*")


class Text:
    def __init__(self, table: Table, declared: str = "") -> None:
        self._table = table
        self._stated = table.layout.encoding or declared

    def chunks(self) -> Generator[bytes, None, None]:
        """Each ends with a whole character."""
        recode = None
        with closing(self._bytes()) as chunks:
            try:
                for number, chunk in enumerate(chunks):
                    if number == 0 and (known := marked_encoding(chunk) or self._stated):
                        recode = _recoder(known)
                    if recode is None and not chunk.isascii():
                        recode = _recoder(self._found_encoding)
                    text = recode(chunk) if recode else chunk
                    yield text if number else text.removeprefix(codecs.BOM_UTF8)
                if recode:
                    yield recode(b"")
            except UnicodeError as error:
                raise _undecodable(getattr(error, "encoding", "").replace("charmap", "")) from None

    def _bytes(self) -> Generator[bytes, None, None]:
        with self._table.file.open() as stream:
            yield stream.read(_FIRST_BYTES)
            for chunk in iter(partial(stream.read, CHUNK_BYTES), b""):
                self._table.control.check()
                yield chunk

    def _foreign_words(self) -> Iterator[bytes]:
        size, rest = 0, b""
        for chunk in chain(self._bytes(), [b"\n"]):
            # No word is cut in two.
            text = (rest := rest + chunk).rstrip(_WORD_BYTES)
            if len(rest := rest[len(text) :]) > MAX_RECORD_BYTES:
                raise too_long("line")
            for match in () if text.isascii() else _FOREIGN_WORDS.finditer(text):
                before = text[max(0, match.start() - 20) : match.start()]
                yield re.split(rb"[^A-Za-z ]", before)[-1] + match[0]
                if (size := size + len(match[0])) > _SAMPLE_BYTES:
                    return

    @cached_property
    def _found_encoding(self) -> str:
        words = self._foreign_words()
        if _is_utf8(first := next(words)):
            return "utf-8"
        import chardet

        sample = [first, *words]
        guesses = chardet.detect_all(
            b" ".join(sample), ignore_threshold=True, include_encodings=(*_USUAL, *_RARER), compat_names=False
        )
        scores = {codecs.lookup(each["encoding"]).name: each["confidence"] for each in guesses if each["encoding"]}
        best = max(scores, key=lambda name: scores[name] * (_LEAD_OF_RARER if name in _USUAL else 1), default="")
        # In other scripts, a short word may be valid UTF-8 by chance.
        if not best or sum(map(_is_utf8, sample)) > (0 if best in _USUAL else len(sample) // 4):
            raise _undecodable("")
        name = best.replace("cp125", "windows-125")
        self._table.warn(f"A file is not in UTF-8, and was read as {name}. To be sure of its letters, set encoding.")
        return best


def _recoder(encoding: str) -> Callable[[bytes], bytes]:
    """Takes one chunk after the other, and then an empty one."""
    decoder, is_utf8 = codecs.getincrementaldecoder(encoding)(), codecs.lookup(encoding).name == "utf-8"

    def recode(chunk: bytes) -> bytes:
        if is_utf8 and not decoder.getstate()[0] and _is_utf8(chunk):
            return chunk
        return decoder.decode(chunk, final=not chunk).encode()

    return recode


def whole_lines(chunks: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    """Cut anew, at the ends of lines. The last line is given an end if it has none."""
    rest = b""
    with closing(chunks):
        for chunk in chunks:
            # The second half of \r\n may come with the next chunk.
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
            if end:
                yield b"".join((rest, memoryview(chunk)[:end]))
            rest = chunk[end:] if end else rest + chunk
            if len(rest) > MAX_RECORD_BYTES:
                raise too_long("line")
    if rest:
        yield rest + b"\n"


def _is_utf8(text: bytes) -> bool:
    try:
        as_array(text).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


def as_array(text: bytes) -> pa.Array:
    """Of one value, with no copy made."""
    offsets = pa.array([0, len(text)], pa.int64()).buffers()[1]
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(text)])


def _undecodable(encoding: str) -> InvalidFile:
    return InvalidFile(
        f"The file is not in {encoding.upper() or 'one encoding'} throughout. "
        "Set encoding to the one it was saved in, such as windows-1252, or save it again as UTF-8."
    )
