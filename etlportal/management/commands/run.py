import json
from typing import Any

from django.core.management import CommandParser

from etlportal.management.base import PortalCommand
from etlportal.management.foreground import run_in_foreground, summary
from executions.models import Status
from executions.recovery import executions_recover
from executions.reports import execution_report
from executions.services import execution_create
from projects.problems import InvalidDefinition
from projects.store import files_purge

_EXIT_CODES: dict[str, int] = {Status.FAILED: 1, Status.STOPPED: 1, Status.PAUSED: 3}


class Command(PortalCommand):
    help = "Runs a plan in the foreground. Exits with 1 if it failed or was stopped. Ctrl-C stops it."

    def add_arguments(self, parser: CommandParser) -> None:
        self.add_project_argument(parser)
        parser.add_argument("plan", help="the plan's name")
        parser.add_argument(
            "--param",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="override a parameter in every step",
        )
        parser.add_argument("--dry-run", action="store_true", help="read and convert every row, and write nothing")
        parser.add_argument("--json", action="store_true", help="print only the execution, as JSON")

    def handle(self, *args: Any, **options: Any) -> None:
        project = self.project(options["project"])
        plan = self.named("plan", options["plan"], project.plans.all())
        overrides = {name: value for name, _, value in (text.partition("=") for text in options["param"])}
        if len(overrides) != len(options["param"]) or not all("=" in text for text in options["param"]):
            self.refuse("Write each parameter once, as --param NAME=VALUE.")

        files_purge()
        for earlier in [] if options["dry_run"] else executions_recover(project=project):
            notice = f"{earlier} had been interrupted. By its receipts, its status is now: {earlier.status}."
            self.stderr.write(notice, self.style.WARNING)
        try:
            execution = execution_create(
                plan=plan, triggered_by=self.actor, overrides=overrides, dry_run=options["dry_run"]
            )
        except InvalidDefinition as error:
            self.refuse(*(problem.message for problem in error.problems))
        run_in_foreground(execution, show_progress=self.stderr.isatty() and not options["json"])

        self.stdout.write(json.dumps(execution_report(execution)) if options["json"] else summary(execution))
        if code := _EXIT_CODES.get(execution.status):
            raise SystemExit(code)
