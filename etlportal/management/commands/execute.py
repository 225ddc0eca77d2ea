from typing import Any

from django.core.management import CommandParser

from etlportal.management.base import PortalCommand
from etlportal.management.foreground import run_in_foreground
from executions.models import Execution
from executions.recovery import executions_recover
from projects.store import files_purge


class Command(PortalCommand):
    help = "Runs an execution that is queued. The site calls this for each run that it starts."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("number", type=int, help="the execution's number")

    def handle(self, *args: Any, number: int, **options: Any) -> None:
        execution = Execution.objects.filter(pk=number).first() or self.refuse(f"There is no execution {number}.")
        files_purge()
        if not execution.dry_run:
            executions_recover(project=execution.project)
        run_in_foreground(execution, show_progress=False)
