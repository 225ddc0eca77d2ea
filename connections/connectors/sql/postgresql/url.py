"""Reads PostgreSQL's JDBC strings and native URLs. Only options that are listed here get through."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote, unquote_plus

from projects.problems import did_you_mean

_FORM = "Expected postgresql://host:5432/database or jdbc:postgresql://host:5432/database."
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_SERVER_TYPES = {"any": "any", "primary": "read-write", "master": "read-write", "preferprimary": "read-write"}
_PASSED_ON = {
    "sslmode": "sslmode",
    "connect_timeout": "connect_timeout",
    "connecttimeout": "connect_timeout",
    "channel_binding": "channel_binding",
    "channelbinding": "channel_binding",
    "target_session_attrs": "target_session_attrs",
}
# These tune the Java driver or name the client, and mean nothing here.
_IGNORED = {
    "application_name",
    "applicationname",
    "assumeminserverversion",
    "defaultrowfetchsize",
    "logintimeout",
    "preparethreshold",
    "rewritebatchedinserts",
    "sockettimeout",
    "stringtype",
    "tcpkeepalive",
}
_OTHERS = ("user", "password", "ssl", "currentSchema", "targetServerType")


@dataclass(frozen=True)
class PostgresUrl:
    """`settings` are libpq's. `without_password` is the URL as it may be stored and shown."""

    settings: dict[str, str]
    schema_path: str
    without_password: str
    password: str = field(repr=False)


def parse_url(url: str, default_sslmode: str = "prefer") -> PostgresUrl:
    match = re.fullmatch(
        r"(?P<scheme>jdbc:postgresql:|postgres(?:ql)?:(?=//))"
        r"(?://(?:(?P<login>[^/?]*)@)?(?P<hosts>[^/?]*)/?)?(?P<database>[^?/@]*)(?:\?(?P<query>.*))?",
        url.strip(),
    )
    if not match:
        raise ValueError(_FORM)
    user, _, password = (match["login"] or "").partition(":")
    settings = {
        **_hosts(match["hosts"] or "localhost"),
        "dbname": unquote(match["database"]),
        "user": unquote(user),
    }
    password, schema_path, kept = unquote(password), "", []
    decode = unquote_plus if match["scheme"].startswith("jdbc") else unquote
    for option in filter(None, (match["query"] or "").split("&")):
        written, _, value = option.partition("=")
        name, value = written.lower(), decode(value)
        if name == "password":
            password = value
            continue
        kept.append(option)
        if name == "user":
            settings["user"] = value
        elif name == "currentschema":
            schema_path = value
        elif name == "ssl" and value.lower() in ("", "true", "false"):
            if value.lower() != "false":
                settings.setdefault("sslmode", "verify-full")
        elif name == "targetservertype" and value.lower() in _SERVER_TYPES:
            settings["target_session_attrs"] = _SERVER_TYPES[value.lower()]
        elif name in _PASSED_ON:
            settings[_PASSED_ON[name]] = value.lower()
        elif name not in _IGNORED:
            # With no = after it, this may be the rest of a password that has an & in it.
            shown = f' "{written}"' if "=" in option and written.isidentifier() else ""
            suggestion = "" if name.startswith("ssl") else did_you_mean(name, [*_PASSED_ON, *_OTHERS])
            raise ValueError(f"The option{shown} in the URL is not supported.{suggestion}")
    if settings.setdefault("sslmode", default_sslmode) not in _SSL_MODES:
        raise ValueError(f"sslmode must be one of {', '.join(_SSL_MODES)}.")
    if not settings["dbname"]:
        raise ValueError(f"The URL names no database. {_FORM}")
    if any("\0" in value for value in (*settings.values(), schema_path, password)):
        raise ValueError("The URL holds a NUL character.")

    place = "" if match["hosts"] is None else f"//{user + '@' if user else ''}{match['hosts']}/"
    shown_url = f"{match['scheme']}{place}{match['database']}{'?' if kept else ''}{'&'.join(kept)}"
    return PostgresUrl(settings, schema_path, shown_url, password)


def _hosts(text: str) -> dict[str, str]:
    """Only network addresses: a socket file would log in as the worker's own user."""
    hosts, ports = [], []
    for address in text.split(","):
        match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?", address)
        if not match or not 0 < int(match[3] or 5432) < 65536:
            raise ValueError(f"The URL's host or port cannot be read. {_FORM}")
        hosts.append(match[1] or match[2])
        ports.append(match[3] or "5432")
    return {"host": ",".join(hosts), "port": ",".join(ports)}
