from typing import Any

from django.core.management import CommandParser
from django.core.wsgi import get_wsgi_application
from django.db import connections
from gunicorn.app.base import BaseApplication

from etlportal.management.base import PortalCommand


class Command(PortalCommand):
    help = "Serves the site."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
        parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")

    def handle(self, *args: Any, host: str, port: int, **options: Any) -> None:
        connections.close_all()  # the workers must not inherit one
        _Server(f"[{host}]:{port}" if ":" in host else f"{host}:{port}").run()


class _Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, address: str) -> None:
        self._address = address
        super().__init__()

    def load_config(self) -> None:
        settings = {
            "bind": self._address,
            "workers": 2,
            "threads": 4,
            "loglevel": "warning",
            "graceful_timeout": 5,
            "control_socket_disable": True,
        }
        for name, value in settings.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        return get_wsgi_application()
