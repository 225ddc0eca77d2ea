from typing import TypeVar

from django.db.models import Manager

from projects.definitions import ProjectDefinition
from projects.models import Defined, Project
from projects.problems import InvalidDefinition, Location, Problem, one_of

D = TypeVar("D", bound=Defined)


def project_save(*, definition: ProjectDefinition) -> Project:
    given = definition.model_dump(exclude_none=True)
    new = {"name": definition.slug, **given}
    return Project.objects.update_or_create(slug=definition.slug, defaults=given, create_defaults=new)[0]


def references_resolve(candidates: "Manager[D]", names: dict[Location, str]) -> list[D]:
    """The objects that a definition names at these places."""
    found = {each.name: each for each in candidates.filter(name__in=set(names.values()))}
    if missing := {location: name for location, name in names.items() if name not in found}:
        known, what = list(candidates.values_list("name", flat=True)), candidates.model._meta.verbose_name
        raise InvalidDefinition(
            Problem(location, f'There is no {what} named "{name}".{one_of(name, known)}')
            for location, name in missing.items()
        )
    return [found[name] for name in names.values()]


def definition_check(defined: Defined) -> None:
    """After a change, and inside its transaction, so that raising undoes it."""
    problems = defined.problems() or [
        Problem((), f'This would break the {dependant._meta.verbose_name} "{dependant}". {problem.message}')
        for dependant in defined.dependants()
        for problem in dependant.problems()
    ]
    if problems:
        raise InvalidDefinition(problems)
