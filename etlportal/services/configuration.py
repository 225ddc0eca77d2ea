from contextlib import suppress
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured


def redis_url(url: str) -> str:
    """Checked here, because a library's complaint would quote the password."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if not url or (
            parts.scheme in ("redis", "rediss")
            and parts.hostname
            and parts.port != 0
            and "@" not in parts.path + parts.query + parts.fragment
        ):
            return url
    raise ImproperlyConfigured(
        "REDIS_URL must look like redis://host:6379/0 or rediss://:password@host. "
        "Percent-encode any of @ : / # ? in the password."
    )
