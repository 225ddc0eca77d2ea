"""A real MongoDB server, and a stand-in for what a real one cannot be made to do on demand."""

import secrets
import socketserver
import struct
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import bson
from bson.raw_bson import RawBSONDocument
from pymongo import MongoClient

from tests.harness import wait_until
from tests.servers import HOST, free_port

OP_REPLY, OP_QUERY, OP_MSG = 1, 2004, 2013


@contextmanager
def mongod(program):
    """A replica set of one, which asks for a login. Gives its URL."""
    with tempfile.TemporaryDirectory(prefix="etlportal-mongodb-") as name:
        key, log, port, password = Path(name, "key"), Path(name, "log"), free_port(), secrets.token_hex(8)
        key.touch(mode=0o600)
        key.write_text(secrets.token_hex(16))
        command = [program, "--dbpath", name, "--bind_ip", HOST, "--port", str(port), "--nounixsocket"]
        command += ["--replSet", "tests", "--keyFile", key, "--wiredTigerCacheSizeGB", "1"]
        with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
            try:
                wait_until(lambda: process.poll() is not None or "Waiting for connections" in log.read_text(), 120)
                assert process.poll() is None, log.read_text()
                with MongoClient(HOST, port, directConnection=True) as client:
                    members = [{"_id": 0, "host": f"{HOST}:{port}"}]
                    client.admin.command("replSetInitiate", {"_id": "tests", "members": members})
                    wait_until(lambda: client.admin.command("isMaster")["ismaster"], 120)
                    client.admin.command("createUser", "root", pwd=password, roles=["root"])
                yield f"mongodb://root:{password}@{HOST}:{port}/"
            finally:
                process.kill()


class StandIn(socketserver.ThreadingTCPServer):
    """Speaks the wire protocol and understands no query: each find or aggregate gets `batches`."""

    daemon_threads = True

    def __init__(self, tls=None):
        super().__init__((HOST, 0), _Conversation)
        self.port = self.server_address[1]
        self.tls = tls
        self.hello = {}
        self.batches = [[]]
        self.answers = {}
        self.commands = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def last(self, name):
        return next(command for command in reversed(self.commands) if name in command)

    def answer(self, command):
        name = next(iter(command))
        self.commands.append(command)
        if name in self.answers:
            return self.answers[name]()
        if name.lower() in ("hello", "ismaster"):
            return {"ismaster": True, "minWireVersion": 0, "maxWireVersion": 21, **self.hello}
        if name == "listCollections":
            return _cursor("firstBatch", [{"name": "labs", "type": "collection"}], 0)
        if name == "connectionStatus":
            return {"authInfo": {"authenticatedUsers": []}}
        if name in ("find", "aggregate", "getMore"):
            number = command.get("getMore", 0)
            following = (number + 1) % len(self.batches)
            return _cursor("nextBatch" if number else "firstBatch", self.batches[number], following)
        return {}


def _cursor(field, documents, number):
    documents = [RawBSONDocument(each) if isinstance(each, bytes) else each for each in documents]
    return {"cursor": {field: documents, "id": bson.Int64(number), "ns": "lab.labs"}}


class _Conversation(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError, struct.error):
            line = self.server.tls.wrap_socket(self.request, server_side=True) if self.server.tls else self.request
            with line, line.makefile("rb") as reader:
                while True:
                    size, request, _, operation = struct.unpack("<iiii", reader.read(16))
                    if operation not in (OP_QUERY, OP_MSG):
                        return
                    body = reader.read(size - 16)
                    start = 5 if operation == OP_MSG else body.index(b"\0", 4) + 9
                    command = next(bson.decode_iter(body[start:], bson.CodecOptions(tz_aware=True)))
                    head = bytes(5) if operation == OP_MSG else struct.pack("<iqii", 0, 0, 0, 1)
                    reply = head + bson.encode({"ok": 1, **self.server.answer(command)})
                    kind = OP_MSG if operation == OP_MSG else OP_REPLY
                    line.sendall(struct.pack("<iiii", 16 + len(reply), 0, request, kind) + reply)
