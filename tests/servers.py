"""Real, throw-away servers for tests and benchmarks. `python -m tests.servers` installs the missing ones."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

HOST = "127.0.0.1"
START_ATTEMPTS = 3
WAIT_SECONDS = 60


class MissingServer(Exception):
    def __init__(self, program: str) -> None:
        super().__init__(f"{program} is not installed. Run `python -m tests.servers` to install it.")


@dataclass(frozen=True)
class PostgreSQL:
    host: str
    port: int
    user: str
    password: str

    def url(self, database: str) -> str:
        return f"postgresql://{self.user}:{self.password}@{self.host}:{self.port}/{database}"

    def create_database(self) -> str:
        name = f"db_{secrets.token_hex(6)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return name


@contextmanager
def postgresql(durable: bool = False, tls: bytes | None = None) -> Iterator[PostgreSQL]:
    """Run an empty PostgreSQL server: with its default settings if `durable`, else without fsync.

    `tls` is its private key and certificate chain, as PEM.
    """
    programs = _postgresql_programs()
    account = _unprivileged_account()
    user, password = "etl", secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="etlportal-postgresql-") as name:
        folder = Path(name)
        data, password_file, log = folder / "data", folder / "password", folder / "log"
        password_file.write_text(password)
        if account:
            for path in (folder, password_file):
                os.chown(path, account["user"], account["group"])

        initdb = [programs / "initdb", "-D", data, "-U", user, "--pwfile", password_file]
        initdb += ["--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        postgres = [programs / "postgres", "-D", data, "-h", HOST, "-c", "unix_socket_directories="]
        if not durable:
            initdb += ["--no-sync"]
            postgres += ["-c", "fsync=off"]

        if tls:
            pem = folder / "server.pem"
            pem.touch(mode=0o600)
            pem.write_bytes(tls)
            if account:
                os.chown(pem, account["user"], account["group"])
            postgres += ["-c", "ssl=on", "-c", f"ssl_cert_file={pem}", "-c", f"ssl_key_file={pem}"]

        with log.open("ab") as output:
            options = {"cwd": folder, "stdout": output, "stderr": output, **account}
            if subprocess.run(initdb, **options).returncode:
                raise RuntimeError(f"initdb failed:\n{log.read_text()}")
            # Another process may take the port between our choosing it and the server binding it.
            for _ in range(START_ATTEMPTS):
                server = PostgreSQL(HOST, free_port(), user, password)
                process = subprocess.Popen([*postgres, "-p", str(server.port)], **options)
                try:
                    if _becomes_ready(process, data):
                        yield server
                        return
                finally:
                    # An immediate shutdown: it waits for no client, and the data is about to go anyway.
                    process.send_signal(signal.SIGQUIT)
                    process.wait(WAIT_SECONDS)
        raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")


class Redis:
    """It stores nothing, so a restart loses every message."""

    def __init__(self) -> None:
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}/0"

    def __enter__(self) -> "Redis":
        options = ["--bind", HOST, "--port", str(self.port), "--save", "", "--dir", tempfile.gettempdir()]
        self._process = subprocess.Popen([_redis_program(), *options], stdout=subprocess.PIPE, text=True)
        assert self._process.stdout
        if not any("Ready to accept" in line for line in self._process.stdout):
            raise RuntimeError("Redis did not start.")
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.communicate()


def _redis_program() -> str:
    if path := shutil.which("redis-server") or shutil.which("valkey-server"):
        return path
    raise MissingServer("Redis")


def chromium() -> Path:
    for name in ("chromium", "chromium-browser", "google-chrome"):
        if path := shutil.which(name):
            return Path(path)
    raise MissingServer("Chromium")


def _postgresql_programs() -> Path:
    folders = []
    if initdb := shutil.which("initdb"):
        folders.append(Path(initdb).resolve().parent)
    if pg_config := shutil.which("pg_config"):
        answer = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        if answer.returncode == 0:
            folders.append(Path(answer.stdout.strip()))
    debian = Path("/usr/lib/postgresql").glob("[0-9]*/bin")
    folders += sorted(debian, key=lambda folder: float(folder.parent.name), reverse=True)
    for folder in folders:
        # A client-only installation has the folder but not these two.
        if (folder / "initdb").exists() and (folder / "postgres").exists():
            return folder
    raise MissingServer("PostgreSQL")


def _unprivileged_account() -> dict[str, Any]:
    """Arguments for `subprocess` that give up root, as which PostgreSQL refuses to run."""
    if os.geteuid() != 0:
        return {}
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def _becomes_ready(process: subprocess.Popen, data: Path) -> bool:
    # The status line, unlike the port, can only belong to this server.
    status = data / "postmaster.pid"
    deadline = time.monotonic() + WAIT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if status.read_text().split()[-1:] == ["ready"]:
                return True
        except FileNotFoundError:
            pass
        time.sleep(0.02)
    return False


# How each program is found, and the apt package that brings it.
PACKAGES = {_postgresql_programs: "postgresql", _redis_program: "redis-server", chromium: "chromium"}


def _missing_packages() -> list[str]:
    missing = []
    for find, package in PACKAGES.items():
        try:
            find()
        except MissingServer:
            missing.append(package)
    return missing


def _install(packages: list[str]) -> None:
    """Install through apt if that needs no password; otherwise do nothing."""
    if not shutil.which("apt-get"):
        return
    # Through `env`, because sudo drops the caller's environment.
    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--yes", "--quiet"]
    if os.geteuid() != 0:
        if not shutil.which("sudo") or subprocess.run(["sudo", "-n", "true"], capture_output=True).returncode:
            return
        apt = ["sudo", "-n", *apt]
    subprocess.run([*apt, "update"], stdin=subprocess.DEVNULL)
    subprocess.run([*apt, "install", "--no-install-recommends", *packages], stdin=subprocess.DEVNULL)


def main() -> int:
    if missing := _missing_packages():
        _install(missing)
    if missing := _missing_packages():
        print(
            "Some tests need programs that could not be installed. On Debian, run:\n"
            f"    sudo apt-get install {' '.join(missing)}",
            file=sys.stderr,
        )
        return 1 if os.environ.get("CI") else 0
    return 0


if __name__ == "__main__":
    sys.exit(main())
