"""Definitions as YAML, and the difference between two."""

import difflib
import re
from typing import Any

import yaml

NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?([eE][+-]?[0-9]{1,3})?\Z")


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None),
)
# So that text which a project file's reader would read as something else is quoted.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", NUMBER, list("-0123456789"))
_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"(?i)(true|false|null)\Z"), list("tTfFnN"))


def to_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)


def difference(old: Any, new: Any) -> list[str]:
    """Changed lines begin with + or -. None stands for something that does not exist."""
    before, after = ([] if data is None else to_yaml(data).splitlines() for data in (old, new))
    lines = list(difflib.unified_diff(before, after, n=2, lineterm=""))[3:]
    return ["  …" if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in lines]
