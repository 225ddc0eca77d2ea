from contextlib import suppress
from typing import Any

from django.conf import settings
from django.utils.text import slugify

from jobs.pages.editor import sources
from jobs.pages.editor.base import EditorStep
from jobs.sample_files import Samples
from projects.encryption import WrongKey


class SourceStep(EditorStep):
    """In place of the query, for files, REST and MongoDB."""

    def source_context(self) -> dict[str, Any]:
        if not self.language.is_form:
            return {}
        field, takes_uploads = self.language.field, sources.takes_uploads(self.source)
        entered = self.draft.form(field)
        if takes_uploads and not entered.text.get("id"):
            entered.text["id"] = slugify(self.draft.name)
        names = self._sample_names(entered.text["id"].strip()) if takes_uploads else []
        form = sources.source_form(
            self.source, entered, f"forms.{field}", problems=self.problems, file_name=next(iter(names), "")
        )
        return {
            "source_form": form,
            "takes_uploads": takes_uploads,
            "sample_names": names,
            "most_sample_bytes": settings.DATA_UPLOAD_MAX_MEMORY_SIZE,
        }

    def _sample_names(self, file_id: str) -> list[str]:
        with suppress(WrongKey):
            return [each.name for each in Samples(self.project).by_id.get(file_id, [])]
        return []
