"""Takes uploaded files straight into the store, and checks them as they arrive."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NoReturn, Self

from django.conf import settings
from django.utils import timezone
from django.utils.crypto import salted_hmac

from connections.connectors.files.formats.file_types import HEAD_BYTES, InvalidFile, check_file
from connections.connectors.files.formats.layout import FileLayout
from connections.connectors.files.formats.limits import in_units
from projects.definition import NAME_LENGTH
from projects.models import Project, StoredFile
from projects.problems import InvalidDefinition, Problem, one_of
from projects.store import FileDraft, file_delete

MOST_FILES = 100

_LONGEST_NAME = 255
# For what a killed process leaves behind.
_UNCLAIMED_LIFETIME = timedelta(hours=12)


@dataclass
class Received:
    file_id: str
    size: int
    digest: str
    stored: StoredFile
    is_claimed: bool = False

    def claim(self, lifetime: timedelta) -> StoredFile:
        StoredFile.objects.filter(pk=self.stored.pk).update(expires_at=timezone.now() + lifetime)
        self.is_claimed = True
        return self.stored


def upload_problem(file_id: str, message: str) -> Problem:
    return Problem(("uploads", file_id), message)


def unknown_upload(file_id: str, known: Iterable[str]) -> Problem:
    shown = file_id[:NAME_LENGTH]
    return upload_problem(shown, f'No step reads an upload with the file ID "{shown}".{one_of(shown, known)}')


def upload_limits() -> str:
    return f"up to {MOST_FILES} files, with {in_units(settings.MAX_UPLOAD_BYTES)} in all"


class Intake:
    """`layouts` has each way in which a file ID will be read. What nobody has claimed when the block ends is deleted.

    It raises `InvalidDefinition`, which tells a file by its number, as a name can hold a patient's.
    """

    def __init__(self, project: Project, layouts: Mapping[str, Sequence[FileLayout]]) -> None:
        self.received: list[Received] = []
        self._project = project
        self._layouts = layouts
        self._numbers: dict[tuple[str, bytes], int] = {}
        self._total = 0
        self._draft: FileDraft | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._draft:
            self._draft.discard()
        for each in self.received:
            if not each.is_claimed:
                file_delete(each.stored)

    @property
    def is_in_a_file(self) -> bool:
        return self._draft is not None

    def add(self, file_id: str, name: str, chunks: Iterable[bytes]) -> None:
        self.begin(file_id, name)
        for chunk in chunks:
            self.write(chunk)
        self.end()

    def expect(self, files: int, size: int) -> None:
        if files > MOST_FILES or size > settings.MAX_UPLOAD_BYTES:
            raise InvalidDefinition([Problem(("uploads",), f"The upload is too large. It can be {upload_limits()}.")])

    def begin(self, file_id: str, name: str) -> None:
        if file_id not in self._layouts:
            raise InvalidDefinition([unknown_upload(file_id, self._layouts)])
        self.expect(len(self.received) + 1, self._total)
        self._file_id, self._number = file_id, 1 + sum(each.file_id == file_id for each in self.received)
        if len(name) > _LONGEST_NAME or not name.isprintable():
            self._refuse(f"A file's name has up to {_LONGEST_NAME} characters, all of them printable.")
        self._name, self._head, self._size, self._hash = name, b"", 0, hashlib.sha256()
        self._draft = FileDraft(project=self._project, lifetime=_UNCLAIMED_LIFETIME, name=name)

    def write(self, chunk: bytes) -> None:
        assert self._draft is not None
        self._size += len(chunk)
        self._total += len(chunk)
        self.expect(len(self.received), self._total)
        if len(self._head) < HEAD_BYTES:
            self._head = (self._head + chunk)[:HEAD_BYTES]
            if len(self._head) == HEAD_BYTES:
                self._check()
        self._hash.update(chunk)
        self._draft.stream.write(chunk)

    def end(self) -> None:
        assert self._draft is not None
        self._check()
        content = self._hash.digest()
        if (first := self._numbers.setdefault((self._file_id, content), self._number)) != self._number:
            self._refuse(f"It has the same content as file {first}, so its rows would be loaded twice.")
        digest = salted_hmac("upload", content + self._name.encode(), algorithm="sha256").hexdigest()
        self.received.append(Received(self._file_id, self._size, digest, self._draft.finish()))
        self._draft = None

    def _check(self) -> None:
        try:
            for layout in self._layouts[self._file_id]:
                check_file(layout, self._name, self._size, self._head)
        except InvalidFile as error:
            self._refuse(str(error))

    def _refuse(self, message: str) -> NoReturn:
        which = f'This is file {self._number} for "{self._file_id}".'
        raise InvalidDefinition([upload_problem(self._file_id, f"{message} {which}")]) from None
