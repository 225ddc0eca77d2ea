"""The one encrypted, expiring store. It uses Django's default storage, which machines can share."""

import os
import uuid
from contextlib import suppress
from datetime import timedelta

from django.core.files.base import ContentFile
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from projects.encryption import decrypt, encrypt, reencrypt
from projects.models import Project, StoredFile


def file_store(*, project: Project, content: bytes, lifetime: timedelta) -> StoredFile:
    file = ContentFile(encrypt(content), name=f"{project.uuid}/{uuid.uuid4()}")
    return StoredFile.objects.create(project=project, file=file, expires_at=timezone.now() + lifetime)


def file_read(stored: StoredFile | None) -> bytes | None:
    """None once it has expired."""
    if stored is None or stored.expires_at <= timezone.now():
        return None
    sealed = _sealed(stored)
    if sealed is None:  # a key rotation may have moved it since the row was read
        sealed = _sealed(StoredFile.objects.filter(pk=stored.pk).first())
    return None if sealed is None else decrypt(sealed)


def file_delete(stored: StoredFile) -> None:
    with transaction.atomic():
        # Read again and locked, as a key rotation gives it another name.
        for current in StoredFile.objects.select_for_update().filter(pk=stored.pk):
            current.file.delete(save=False)
        stored.delete()


def file_reencrypt(stored: StoredFile) -> bool:
    """False if it is gone, or under the first key already. Raises `WrongKey`.

    Storages cannot replace a file in one step, so a copy is written and the two trade names. A spare row lists
    whichever is not in use, so that it is purged even if this process is killed.
    """
    sealed = _sealed(stored)
    renewed = sealed and reencrypt(sealed)
    if not renewed:
        return False
    old_name = stored.file.name or ""
    new_name = f"{old_name.rpartition('/')[0]}/{uuid.uuid4()}"
    soon = timezone.now() + timedelta(hours=1)
    spare = StoredFile.objects.create(project_id=stored.project_id, file=new_name, expires_at=soon)
    new_name = stored.file.storage.save(new_name, ContentFile(renewed))
    _write_through(stored, new_name)
    with transaction.atomic():
        if StoredFile.objects.filter(pk=stored.pk, file=old_name).update(file=new_name):
            StoredFile.objects.filter(pk=spare.pk).update(file=old_name, expires_at=timezone.now())
    file_delete(spare)
    return True


def files_purge() -> None:
    for stored in StoredFile.objects.filter(Q(expires_at__lte=timezone.now()) | Q(project=None)):
        file_delete(stored)


def _sealed(stored: StoredFile | None) -> bytes | None:
    if stored is None:
        return None
    try:
        with stored.file.storage.open(stored.file.name or "", "rb") as file:
            sealed: bytes = file.read()
    except FileNotFoundError:
        return None
    return sealed


def _write_through(stored: StoredFile, name: str) -> None:
    """The copy must be on the disk before the original goes. A remote storage has no path, and needs none."""
    with suppress(NotImplementedError), open(stored.file.storage.path(name), "rb") as file:
        os.fsync(file.fileno())
