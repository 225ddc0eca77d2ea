import json
from collections.abc import Sequence

from django.db import transaction

from jobs.definitions import TemplateDefinition
from jobs.engine.definitions import JobDefinition
from jobs.engine.mapping import MappedColumn
from jobs.models import Job, MappingColumn, ParameterSet, Template
from projects.definition import Definition
from projects.editing import change_record
from projects.models import Project, fields_of
from projects.services import parts_replace, references_resolve


def job_save(*, project: Project, definition: JobDefinition) -> Job:
    """A mapping that the definition leaves out stays as stored."""
    source, target = references_resolve(
        project.connections, {("source",): definition.source, ("target",): definition.target}
    )
    plain = fields_of(definition, "query", "table", "adopt_table", "key", "keep_latest_by")
    fields = {**plain, **_as_json(definition, Job.json_fields), "source": source, "target": target}
    job, _ = project.jobs.update_or_create(name=definition.name, defaults=fields)
    if "mapping" in definition.model_fields_set:
        _replace_mapping(job, definition.mapping)
    sets = [ParameterSet(job=job, **each.model_dump(mode="json")) for each in definition.parameter_sets]
    parts_replace(job.parameter_sets, sets)
    return job


@transaction.atomic
def job_adopt_mapping(*, project: Project, frozen: JobDefinition, mapping: Sequence[MappedColumn]) -> int | None:
    """Saves a generated mapping as a new version, unless the job has got one, or another query, in the meantime."""
    # Not first(), as Oracle cannot lock with a limit.
    job = next(iter(project.jobs.select_for_update().filter(name=frozen.name)), None)
    if job and job.definition().text == frozen.text and not job.mapping.exists():
        _replace_mapping(job, mapping)
        change_record(defined=job, actor="etlportal (generated mapping)")
        return job.version
    return None


def template_save(*, project: Project, definition: TemplateDefinition) -> Template:
    return project.templates.update_or_create(name=definition.name, defaults=definition.model_dump())[0]


def _replace_mapping(job: Job, mapping: Sequence[MappedColumn]) -> None:
    parts_replace(job.mapping, [MappingColumn(job=job, **mapped.model_dump()) for mapped in mapping])


def _as_json(definition: Definition, names: Sequence[str]) -> dict[str, str]:
    written = definition.dump()
    return {name: json.dumps(written[name], ensure_ascii=False) if name in written else "" for name in names}
