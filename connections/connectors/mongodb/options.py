from connections.connectors.base.options import ConnectionDefinition


class MongoConnection(ConnectionDefinition):
    """A MongoDB database."""
