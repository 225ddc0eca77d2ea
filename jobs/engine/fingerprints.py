"""Digests of what decides a step's rows, each under the words that name it."""

import hashlib
import json
from collections.abc import Sequence

from connections.connectors.base.options import ConnectionDefinition
from connections.connectors.base.source import Values
from jobs.engine.step import Step
from jobs.engine.transforms.chains import ChainCall


def of_extraction(step: Step, runs: Sequence[Values]) -> dict[str, str]:
    mapping = [each.model_copy(update={"index": False, "comment": ""}).dump() for each in step.job.mapping]
    parts = {
        "the source's address": _reach(step.source),
        "the query": step.job.text,
        "the mapping": mapping,
        "a parameter's value": sorted(map(digest_of, runs)),
        "the project's time zone": step.surroundings.zone.key,
    }
    return {words: digest_of(part) for words, part in parts.items()}


def of_transforms(step: Step, values: Values) -> dict[str, str]:
    transforms, library = step.job.transforms, step.library
    called = {each.chain for each in library.reached_from(transforms) if isinstance(each, ChainCall)}
    parts = {
        "the list of transforms": [each.dump() for each in transforms],
        "a chain": {
            name: chain.dump() | {"description": ""} for name, chain in library.chains.items() if name in called
        },
        "a lookup's address": {name: _reach(each) for name, each in library.connections.items()},
        "a value for the transforms": dict(values),
    }
    return {words: digest_of(part) for words, part in parts.items()}


def _reach(connection: ConnectionDefinition) -> list[str]:
    """Another user may see other rows."""
    return [*connection.whereabouts, getattr(connection, "username", "")]


def digest_of(written: object) -> str:
    return hashlib.sha256(json.dumps(written, sort_keys=True, default=str).encode()).hexdigest()[:32]


def first_difference(then: dict[str, str], now: dict[str, str]) -> str:
    return next((words for words in now if then.get(words) != now[words]), "")
