"""Cheaper ways through set-up that hundreds of tests repeat."""

import hashlib
import hmac
import os
from base64 import b64encode

import psycopg
from django.core.management.color import no_style
from django.db import connections


def flush_all_but_permissions(_command, database, reset_sequences=True, allow_cascade=False, **_options):
    """Django's flush spends most of its time on making the content types and permissions again."""
    connection = connections[database]
    tables = set(connection.introspection.django_table_names(only_existing=True, include_views=False))
    tables -= {"django_content_type", "auth_permission"}
    statements = connection.ops.sql_flush(
        no_style(), sorted(tables), reset_sequences=reset_sequences, allow_cascade=allow_cascade
    )
    connection.ops.execute_sql_flush(statements)


def hash_password_once(server):
    """Logins stay SCRAM, but without its 4,096 rounds, which take longer than the rest of connecting."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", server.password.encode(), salt, 1)
    client_key, server_key = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    parts = (b64encode(part).decode() for part in (salt, hashlib.sha256(client_key).digest(), server_key))
    verifier = "SCRAM-SHA-256$1:{}${}:{}".format(*parts)
    with psycopg.connect(server.url("postgres"), autocommit=True) as connection:
        connection.execute(f"ALTER ROLE {server.user} PASSWORD '{verifier}'")
