"""What an `apply` changes, object by object, with no secret in it."""

import difflib
from dataclasses import dataclass, field

from connections.models import Connection
from etlportal.project_files.definition import SECTIONS
from etlportal.project_files.export import stored_secrets
from etlportal.project_files.text import to_yaml
from projects.models import Project


@dataclass(frozen=True)
class _State:
    lines: list[str] = field(default_factory=list)
    secrets: dict[str, str | None] = field(default_factory=dict, repr=False)


Snapshot = dict[str, _State]


@dataclass(frozen=True)
class Change:
    verb: str
    subject: str
    lines: list[str]


def snapshot(project: Project | None) -> Snapshot:
    if project is None:
        return {}
    states = {f'project "{project.slug}"': _State(to_yaml(project.definition().dump()).splitlines())}
    for section in SECTIONS:
        for each in getattr(project, section).all():
            secrets = stored_secrets(each) if isinstance(each, Connection) else {}
            lines = to_yaml(each.definition().dump()).splitlines()
            states[f'{each._meta.verbose_name} "{each.name}"'] = _State(lines, secrets)
    return states


def changes(before: Snapshot, after: Snapshot) -> list[Change]:
    found = []
    for subject in after | before:
        old, new = before.get(subject, _State()), after.get(subject, _State())
        if old != new:
            verb = "create" if subject not in before else "delete" if subject not in after else "update"
            difference = list(difflib.unified_diff(old.lines, new.lines, n=2, lineterm=""))[3:]
            lines = ["  …" if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in difference]
            for name in new.secrets | old.secrets:
                if name not in new.secrets:
                    lines.append(f"- {name}: (secret)")
                elif new.secrets[name] != old.secrets.get(name):
                    lines.append(f"+ {name}: (new secret)")
            found.append(Change(verb, subject, lines))
    return found
