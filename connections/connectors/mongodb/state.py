"""A collection as it stands, from the point of view of one load, and whose it is."""

from functools import cached_property

from connections.connectors.base.errors import Safeguard
from connections.connectors.base.target import Load
from connections.connectors.mongodb.client import Client
from connections.connectors.mongodb.decoding import Document
from connections.connectors.mongodb.ledger import Entry, Ledger, identity_of

FOREIGN_DOCUMENTS = ""
# A collection's own collation may take "a" and "A" for the same key.
EXACTLY = {"locale": "simple"}


class CollectionState:
    def __init__(self, client: Client, load: Load) -> None:
        self.client, self.load, self.name = client, load, str(load.table)
        self.ledger = Ledger(client, load)
        self.collection = client.database[self.name]
        described = self.ledger.described(self.name)
        self.exists = described is not None
        self.options: Document = described["options"] if described else {}
        self.identity = identity_of(described)
        self._type = described["type"] if described else "collection"
        self._recorded = self.ledger.entry(self.identity)

    def has(self, condition: Document) -> bool:
        return self.exists and self.collection.find_one(condition, {"_id": 1}, collation=EXACTLY) is not None

    def count(self, condition: Document | None) -> int:
        return 0 if condition is None else self.collection.count_documents(condition, collation=EXACTLY)

    @cached_property
    def has_documents(self) -> bool:
        return self.has({})

    @cached_property
    def indexes(self) -> list[Document]:
        return [dict(index) for index in self.collection.list_indexes()] if self.exists else []

    @cached_property
    def is_ours(self) -> bool:
        if not self.exists or self._recorded.project != self.load.project:
            return False
        return self._recorded.identity == self.identity or self._recorded.ledger != self.ledger.identity()

    @property
    def entry(self) -> Entry:
        if not self.is_ours:
            return Entry(self.load.project, unmarked={FOREIGN_DOCUMENTS} if self.has_documents else set())
        return self._recorded if self.has_documents else Entry(self.load.project, columns=self._recorded.columns)

    def check_kind(self) -> None:
        if self._type != "collection" or self.options.keys() & {"capped", "encryptedFields"}:
            raise Safeguard(
                f'"{self.name}" is a view, or a capped, time series or encrypted collection. '
                "Only a plain collection can be loaded."
            )

    def check_ownership(self) -> None:
        if not self.exists or self.is_ours or self.load.adopt_table:
            return
        advice = "Choose another collection, or set adopt_table: true on the job to take it over."
        if self._recorded.project not in ("", self.load.project):
            raise Safeguard(f'The collection "{self.name}" is loaded by another project. {advice}')
        if self.has_documents:
            raise Safeguard(f'The collection "{self.name}" has documents that this project never loaded. {advice}')
