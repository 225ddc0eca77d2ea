"""A real SMTP server, and a receiver of webhooks."""

import email
import email.policy
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.servers import HOST, free_port


class Mailbox:
    def __init__(self):
        self.port, self.mails, self._controller = free_port(), [], None
        self.url = f"smtp://{HOST}:{self.port}"

    def start(self, **options):
        self._controller = Controller(self, hostname=HOST, port=self.port, **options)
        self._controller.start()

    def stop(self):
        if self._controller:
            self._controller.stop()
            self._controller = None

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return {"unknown": "550 No such user", "outside": "554 5.7.1 Relay denied"}.get(address.split("@")[0], "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    @property
    def subjects(self):
        return [mail["Subject"].partition(": ")[2] for mail in self.mails]

    def text(self, number=-1, kind="plain"):
        return self.mails[number].get_body([kind]).get_content().replace("\r\n", "\n")


class Hook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__((HOST, 0), _HookHandler)
        self.posts, self.status = [], 204
        self.url = f"http://{HOST}:{self.server_port}/hook/"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _HookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *arguments):
        pass
