"""The reference of settings, from their declarations."""

from etlportal.environment import Group


def parts() -> list[str]:
    found = [
        "# Settings",
        "Settings are environment variables, and none is required. An empty one counts as unset. "
        "A list has commas between its items.",
    ]
    for group in Group.__subclasses__():
        rows = [_row(group, name) for name in group.model_fields]
        found += [f"## {group.__name__}", "\n".join(["| Variable | Default | Meaning |", "|---|---|---|", *rows])]
    return found


def _row(group: type[Group], name: str) -> str:
    field = group.model_fields[name]
    default = ",".join(field.default) if isinstance(field.default, list) else field.default
    least = f" At least {group.least(name)}." if group.least(name) > 1 else ""
    return f"| `{name}` | {f'`{default}`' if default else ''} | {field.description}{least} |"
