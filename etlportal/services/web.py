import gc
from typing import Any

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver
from gunicorn.app.base import BaseApplication


def serve_web(host: str, port: int) -> None:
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
        application = get_wsgi_application()
        get_resolver().check()  # loads every view now, instead of during somebody's first request
        # The command line's high threshold would save up garbage for one long pause in somebody's request.
        gc.freeze()
        gc.set_threshold(10_000)
        return application
