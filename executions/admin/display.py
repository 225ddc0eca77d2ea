from collections.abc import Iterable

from django.urls import reverse
from django.utils.html import format_html, format_html_join

from executions.models import Execution


def queued_message(execution: Execution) -> str:
    url = reverse("admin:executions_execution_change", args=[execution.pk])
    return format_html('<a href="{}">{}</a> is queued.', url, execution)


def as_lines(lines: Iterable[object]) -> str:
    return format_html_join("", "<div>{}</div>", ([line] for line in lines))
