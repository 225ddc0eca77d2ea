"""Holds rows back for a while, at no cost in memory."""

import tempfile
from collections.abc import Iterator

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from connections.connectors.base.errors import StepError

_IN_MEMORY_BYTES = 32 * 2**20


class Spool:
    """The file has no name and its key is never stored, so a killed process leaves nothing readable."""

    def __init__(self, in_memory: int = _IN_MEMORY_BYTES) -> None:
        self._file = tempfile.SpooledTemporaryFile(in_memory)  # noqa: SIM115
        self._cipher = AESGCM(AESGCM.generate_key(256))
        self._sizes: list[int] = []

    def append(self, chunk: bytes | memoryview) -> None:
        sealed = self._cipher.encrypt(len(self._sizes).to_bytes(12), chunk, None)
        try:
            self._file.write(sealed)
        except OSError as error:
            raise StepError(
                f"Rows could not be held in the temporary folder ({error.strerror}). "
                "Free some space, or point TMPDIR at a larger disk."
            ) from None
        self._sizes.append(len(sealed))

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        for number, size in enumerate(self._sizes):
            yield self._cipher.decrypt(number.to_bytes(12), self._file.read(size), None)

    def close(self) -> None:
        self._file.close()
