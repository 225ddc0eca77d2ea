from connections.connectors.base.options import HttpConnection


class RestConnection(HttpConnection):
    """An API that gives or takes JSON."""
