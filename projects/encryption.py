from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings


class WrongKey(Exception):
    def __init__(self) -> None:
        super().__init__(
            "Stored secrets cannot be decrypted with this portal's keys. Restore encryption.key in "
            "ETLPORTAL_HOME or ETLPORTAL_ENCRYPTION_KEYS, or enter the secrets again."
        )


def encrypt(plain: bytes) -> bytes:
    return _cipher().encrypt(plain)


def decrypt(sealed: bytes) -> bytes:
    try:
        return _cipher().decrypt(sealed)
    except InvalidToken:
        raise WrongKey from None


def _cipher() -> MultiFernet:
    return MultiFernet([Fernet(key) for key in settings.ENCRYPTION_KEYS])
