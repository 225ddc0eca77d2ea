"""The one encrypted, expiring store. It uses Django's default storage, which machines can share."""

import uuid
from datetime import timedelta

from django.core.files.base import ContentFile
from django.db.models import Q
from django.utils import timezone

from projects.encryption import decrypt, encrypt
from projects.models import Project, StoredFile


def file_store(*, project: Project, content: bytes, lifetime: timedelta) -> StoredFile:
    file = ContentFile(encrypt(content), name=f"{project.uuid}/{uuid.uuid4()}")
    return StoredFile.objects.create(project=project, file=file, expires_at=timezone.now() + lifetime)


def file_read(stored: StoredFile | None) -> bytes | None:
    """None once it has expired."""
    if stored is None or stored.expires_at <= timezone.now():
        return None
    try:
        with stored.file.open("rb") as file:
            return decrypt(file.read())
    except FileNotFoundError:
        return None


def file_delete(stored: StoredFile) -> None:
    stored.file.delete(save=False)
    stored.delete()


def files_purge() -> None:
    for stored in StoredFile.objects.filter(Q(expires_at__lte=timezone.now()) | Q(project=None)):
        file_delete(stored)
