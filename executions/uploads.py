"""Which uploads a plan needs, and how an execution gets them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from django.template.defaultfilters import pluralize
from django.utils import timezone

from connections.connectors.files.formats.file_types import endings
from connections.connectors.files.formats.layout import FileLayout
from executions.definitions import FrozenPlan
from executions.files import file_lifetime
from executions.models import Execution, Plan, Upload
from executions.step_definitions import JobStep
from jobs.intake import Intake, Received, unknown_upload, upload_problem
from projects.editing import Conflict
from projects.models import StoredFile
from projects.problems import InvalidDefinition, Problem


@dataclass
class UploadNeed:
    """One upload serves all `steps`, each of which may read it in its own way."""

    file_id: str
    steps: list[str] = field(default_factory=list)
    layouts: list[FileLayout] = field(default_factory=list)

    @property
    def endings(self) -> list[str]:
        """Those that suit every step."""
        return [each for each in endings(self.layouts[0]) if all(each in endings(other) for other in self.layouts)]

    def problems(self) -> list[Problem]:
        if self.endings:
            return []
        steps = ", ".join(f'"{step}"' for step in self.steps)
        message = f'The file ID "{self.file_id}" is read in different formats, by {steps}. Give each format its own ID.'
        return [upload_problem(self.file_id, message)]


def upload_needs(frozen: FrozenPlan) -> dict[str, UploadNeed]:
    needs: dict[str, UploadNeed] = {}
    for step in frozen.plan.steps:
        for reading in [frozen.jobs[step.job]] if isinstance(step, JobStep) else []:
            if reading.file and reading.file.id:
                need = needs.setdefault(reading.file.id, UploadNeed(reading.file.id))
                need.steps += [] if step.label in need.steps else [step.label]
                need.layouts.append(reading.file)
    return needs


def intake_for(plan: Plan) -> Intake:
    """Raises `InvalidDefinition` where no file could suit."""
    needs = upload_needs(plan.frozen())
    if problems := [problem for need in needs.values() for problem in need.problems()]:
        raise InvalidDefinition(problems)
    return Intake(plan.project, {file_id: need.layouts for file_id, need in needs.items()})


def upload_problems(frozen: FrozenPlan, given: Collection[str]) -> list[Problem]:
    needs = upload_needs(frozen)
    problems = [unknown_upload(file_id, needs) for file_id in given if file_id not in needs]
    for file_id, need in needs.items():
        missing = f'The step "{need.steps[0]}" needs an upload with the file ID "{file_id}".'
        problems += need.problems() or ([] if file_id in given else [upload_problem(file_id, missing)])
    return problems


def uploads_attach(*, execution: Execution, received: Sequence[Received]) -> None:
    for each in received:
        stored = each.claim(file_lifetime())
        execution.uploads.create(file_id=each.file_id, size=each.size, digest=each.digest, stored=stored)


def uploads_carry_over(*, earlier: Execution, rerun: Execution, frozen: FrozenPlan) -> None:
    """Those that its remaining steps read, kept afresh. Raises `Conflict` if one is gone."""
    remaining, now = set(rerun.steps.filter(carried_over=False).values_list("name", flat=True)), timezone.now()
    needs = upload_needs(frozen)
    for upload in earlier.uploads.all():
        if upload.file_id in needs and remaining.intersection(needs[upload.file_id].steps):
            kept = StoredFile.objects.filter(pk=upload.stored_id or 0, expires_at__gt=now)
            if not kept.update(expires_at=now + file_lifetime()):
                raise Conflict(f'The upload for "{upload.file_id}" has expired. Run the whole plan with a new one.')
        upload.pk, upload.execution = None, rerun
        upload.save()


def are_the_same(uploads: Iterable[Upload], received: Iterable[Received]) -> bool:
    return sorted((e.file_id, e.digest) for e in uploads) == sorted((e.file_id, e.digest) for e in received)


def uploads_in_words(execution: Execution) -> list[str]:
    """Without the files' names."""
    sizes: dict[str, list[int]] = {}
    for upload in execution.uploads.all():
        sizes.setdefault(upload.file_id, []).append(upload.size)
    return [
        f'Uploaded for "{file_id}": {len(each)} file{pluralize(len(each))}, {sum(each):,} bytes.'
        for file_id, each in sizes.items()
    ]
