import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import executions.models.history


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("connections", "0001_initial"),
        ("django_celery_beat", "0019_alter_periodictasks_options"),
        ("jobs", "0001_initial"),
        ("projects", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Service",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200, unique=True)),
                ("role", models.CharField(max_length=10)),
                ("home", models.CharField(max_length=64)),
                ("seen_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="KeptRows",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("parameter_set", models.CharField(max_length=100)),
                ("phase", models.CharField(max_length=20)),
                ("definition", models.JSONField()),
                ("execution_number", models.BigIntegerField()),
                ("as_of", models.DateTimeField()),
                ("overrides", models.JSONField()),
                ("rows", models.BigIntegerField()),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="kept_rows", to="jobs.job"
                    ),
                ),
                (
                    "stored",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="projects.storedfile"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="LoadedFile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job_number", models.BigIntegerField()),
                ("lane", models.BigIntegerField()),
                ("step", models.CharField(max_length=100)),
                ("load_id", models.UUIDField(db_index=True)),
                ("sealed", models.TextField(editable=False)),
                ("awaited", models.JSONField(default=list)),
                ("committed", models.BooleanField(default=False)),
                ("gone_at", models.DateTimeField(null=True)),
                (
                    "connection",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="loaded_files",
                        to="connections.connection",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Plan",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("version", models.PositiveIntegerField(default=0, editable=False)),
                ("created_by", models.CharField(blank=True, editable=False, max_length=200)),
                (
                    "enabled",
                    models.BooleanField(
                        default=True, help_text="A disabled plan keeps its schedule, and runs only as a dry run."
                    ),
                ),
                (
                    "stop_on_failure",
                    models.BooleanField(default=True, help_text="Skips the remaining steps once one has failed."),
                ),
                (
                    "retries",
                    models.PositiveIntegerField(
                        default=0, help_text="How often a step is tried again after a passing fault."
                    ),
                ),
                (
                    "retry_delay_seconds",
                    models.PositiveIntegerField(
                        default=60, help_text="The wait before the first retry. It doubles each time, up to an hour."
                    ),
                ),
                (
                    "pause_hours",
                    models.PositiveIntegerField(
                        blank=True, default=72, help_text="A paused execution fails after so long."
                    ),
                ),
                (
                    "members",
                    models.TextField(
                        blank=True,
                        help_text="User names, one on each line. Beside admins, only they may run and change it. Empty: all.",
                    ),
                ),
                (
                    "schedule_cron",
                    models.CharField(
                        blank=True,
                        help_text="Quartz: second minute hour day month weekday, as in 0 30 3 * * ?",
                        max_length=300,
                        verbose_name="cron",
                    ),
                ),
                (
                    "schedule_start_at",
                    models.CharField(
                        blank=True,
                        help_text="With cron: nothing fires before this, as in 2027-03-01 06:00",
                        max_length=50,
                        verbose_name="start at",
                    ),
                ),
                (
                    "schedule_at",
                    models.CharField(
                        blank=True,
                        help_text="Instead of cron: a single time, as in 2027-03-01 06:00",
                        max_length=50,
                        verbose_name="once at",
                    ),
                ),
                (
                    "schedule_time_zone",
                    models.CharField(
                        blank=True, help_text="Empty: the project's.", max_length=64, verbose_name="time zone"
                    ),
                ),
                (
                    "notify",
                    models.TextField(blank=True, help_text="E-mail addresses that hear when an execution has errors."),
                ),
                (
                    "notify_on_recovery",
                    models.BooleanField(default=True, help_text="Also tells them when the plan succeeds again."),
                ),
                (
                    "alert_after_minutes",
                    models.PositiveIntegerField(
                        blank=True, help_text="Tells them when the plan has not succeeded for this long.", null=True
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="%(class)ss", to="projects.project"
                    ),
                ),
                (
                    "webhook",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="plans_notifying",
                        to="connections.connection",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Execution",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("succeeded", "Succeeded"),
                            ("completed_with_errors", "Completed with errors"),
                            ("failed", "Failed"),
                            ("stopped", "Stopped"),
                            ("skipped", "Skipped"),
                        ],
                        db_index=True,
                        default="queued",
                        max_length=30,
                    ),
                ),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True)),
                ("uuid", models.UUIDField(default=uuid.uuid4, editable=False, unique=True)),
                ("plan_name", models.CharField(max_length=100, verbose_name="plan")),
                ("lane", models.BigIntegerField()),
                ("definition", models.JSONField()),
                ("overrides", models.JSONField(default=dict)),
                ("options", models.JSONField(default=dict)),
                ("overridden", models.JSONField(default=list)),
                ("is_partial", models.BooleanField(default=False)),
                ("paused_until", models.DateTimeField(null=True)),
                ("decisions", models.JSONField(default=list)),
                ("pause_shown_to", models.JSONField(default=list)),
                ("dry_run", models.BooleanField(default=False)),
                ("triggered_by", models.CharField(max_length=200)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("scheduled_for", models.DateTimeField(null=True)),
                ("missed_since", models.DateTimeField(null=True)),
                ("idle_before", models.BigIntegerField(default=0)),
                ("as_of", models.DateTimeField(default=django.utils.timezone.now)),
                ("rerun_of", models.BigIntegerField(null=True)),
                ("foreground", models.BooleanField(default=False)),
                ("retry_at", models.DateTimeField(null=True)),
                ("rows_loaded", models.BigIntegerField(default=0)),
                (
                    "idempotency_key",
                    models.CharField(
                        default=executions.models.history._random_key, editable=False, max_length=64, unique=True
                    ),
                ),
                ("stop_requested", models.BooleanField(default=False)),
                ("lease_holder", models.CharField(blank=True, max_length=300)),
                ("lease_expires_at", models.DateTimeField(null=True)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="executions",
                        to="projects.project",
                    ),
                ),
                (
                    "plan",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="executions",
                        to="executions.plan",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="PlanStep",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "position",
                    models.PositiveIntegerField(
                        default=1, help_text="Steps run in this order, and equal ones as listed."
                    ),
                ),
                (
                    "name",
                    models.CharField(blank=True, help_text="Empty: the job's or procedure's name.", max_length=100),
                ),
                (
                    "parameter_set",
                    models.CharField(blank=True, help_text="May be empty where the job has only one.", max_length=100),
                ),
                ("pause_on_warnings", models.BooleanField(default=False)),
                ("sharp_fall_percent", models.PositiveIntegerField(blank=True, default=50)),
                ("procedure", models.CharField(help_text="name, or schema.name", max_length=300)),
                ("description", models.TextField(blank=True)),
                ("transaction", models.BooleanField(default=True)),
                (
                    "parameters",
                    models.JSONField(blank=True, default=list, help_text='JSON: [{"name": "batch", "value": 4}]'),
                ),
                (
                    "connection",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="procedure_steps",
                        to="connections.connection",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.RESTRICT, related_name="steps", to="jobs.job"
                    ),
                ),
                (
                    "plan",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="steps", to="executions.plan"
                    ),
                ),
            ],
            options={
                "verbose_name": "step",
                "ordering": ["position", "id"],
            },
        ),
        migrations.CreateModel(
            name="RememberedValue",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("parameter", models.CharField(max_length=300)),
                ("sealed", models.TextField(editable=False)),
                ("step", models.CharField(max_length=100)),
                ("execution_number", models.BigIntegerField()),
                ("at", models.DateTimeField(auto_now=True)),
                (
                    "plan",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="remembered", to="executions.plan"
                    ),
                ),
            ],
            options={
                "ordering": ["step", "parameter"],
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                (
                    "periodic_task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        parent_link=True,
                        primary_key=True,
                        related_name="quartz",
                        serialize=False,
                        to="django_celery_beat.periodictask",
                    ),
                ),
                ("next_fire_at", models.DateTimeField(db_index=True, null=True, verbose_name="next run")),
                ("last_fired_for", models.DateTimeField(null=True, verbose_name="last run")),
                ("scheduled_by", models.CharField(blank=True, max_length=200)),
                (
                    "plan",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="schedule", to="executions.plan"
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="schedules", to="projects.project"
                    ),
                ),
            ],
            bases=("django_celery_beat.periodictask",),
        ),
        migrations.CreateModel(
            name="StepRun",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("succeeded", "Succeeded"),
                            ("completed_with_errors", "Completed with errors"),
                            ("failed", "Failed"),
                            ("stopped", "Stopped"),
                            ("skipped", "Skipped"),
                        ],
                        db_index=True,
                        default="queued",
                        max_length=30,
                    ),
                ),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True)),
                ("position", models.PositiveIntegerField()),
                ("name", models.CharField(max_length=100)),
                (
                    "kind",
                    models.CharField(
                        choices=[("job", "Job"), ("procedure", "Procedure")], default="job", max_length=20
                    ),
                ),
                ("load_id", models.UUIDField(default=uuid.uuid4, editable=False, unique=True, verbose_name="receipt")),
                ("receipt_place", models.CharField(blank=True, editable=False, max_length=32)),
                ("reading", models.CharField(blank=True, editable=False, max_length=32)),
                ("retries", models.PositiveIntegerField(default=0)),
                ("carried_over", models.BooleanField(default=False)),
                ("note", models.TextField(blank=True)),
                ("phase", models.CharField(blank=True, max_length=40)),
                ("rows_read", models.BigIntegerField(default=0)),
                ("rows_loaded", models.BigIntegerField(default=0)),
                ("rows_rejected", models.BigIntegerField(default=0)),
                ("rows_filtered", models.BigIntegerField(default=0)),
                ("rows_unchanged", models.BigIntegerField(default=0)),
                ("rows_deleted", models.BigIntegerField(default=0)),
                ("rows_replaced", models.BigIntegerField(default=0)),
                ("open_rejects", models.BigIntegerField(default=0)),
                ("failed_part", models.CharField(blank=True, max_length=20)),
                ("seconds_by_part", models.JSONField(default=dict)),
                ("transforms", models.JSONField(default=list)),
                ("columns", models.JSONField(default=list)),
                ("causes", models.JSONField(default=list)),
                ("warnings", models.JSONField(default=list)),
                ("has_flagged_rows", models.BooleanField(default=False)),
                ("unsettled", models.BooleanField(db_index=True, default=False)),
                ("asks", models.JSONField(default=list)),
                ("answers", models.JSONField(default=dict)),
                ("rejects_flagged", models.BooleanField(default=False)),
                (
                    "exposure",
                    models.CharField(
                        choices=[
                            ("none", "None"),
                            ("with_receipt", "With Receipt"),
                            ("without_receipt", "Without Receipt"),
                        ],
                        default="none",
                        max_length=20,
                    ),
                ),
                ("rows_inserted", models.BigIntegerField(null=True)),
                ("rows_modified", models.BigIntegerField(null=True)),
                ("rows_affected", models.BigIntegerField(null=True)),
                ("return_code", models.BigIntegerField(null=True)),
                ("notices", models.BigIntegerField(default=0)),
                ("output_count", models.PositiveIntegerField(default=0)),
                ("output_names", models.JSONField(null=True)),
                ("no_work_output", models.TextField(blank=True)),
                (
                    "details",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="projects.storedfile",
                    ),
                ),
                (
                    "execution",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="steps", to="executions.execution"
                    ),
                ),
                (
                    "extract",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="projects.storedfile",
                    ),
                ),
            ],
            options={
                "ordering": ["position"],
            },
        ),
        migrations.CreateModel(
            name="StepOutput",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("parameter", models.CharField(max_length=300)),
                ("sealed", models.TextField(editable=False)),
                ("to_remember", models.BooleanField(default=False)),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="outputs", to="executions.steprun"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="StatisticsSheet",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("load_id", models.UUIDField()),
                ("group", models.CharField(max_length=100)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("awaits_commit", models.BooleanField()),
                ("is_counted", models.BooleanField(default=False)),
                ("loaded", models.BigIntegerField(default=0)),
                ("rejected", models.BigIntegerField(default=0)),
                ("unknown", models.BigIntegerField(default=0)),
                ("deleted", models.BigIntegerField(default=0)),
                ("digests", models.BinaryField(null=True)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="statistics", to="projects.project"
                    ),
                ),
                (
                    "stored",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="projects.storedfile",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="statistics", to="executions.steprun"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="OutputFile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("load_id", models.UUIDField()),
                ("also_on_failure", models.BooleanField(default=False)),
                (
                    "stored",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="projects.storedfile",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="files", to="executions.steprun"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="LogLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("message", models.TextField()),
                (
                    "step",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="log", to="executions.steprun"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("succeeded", "Succeeded"),
                            ("completed_with_errors", "Completed with errors"),
                            ("failed", "Failed"),
                            ("stopped", "Stopped"),
                            ("skipped", "Skipped"),
                        ],
                        max_length=30,
                    ),
                ),
                ("at", models.DateTimeField(auto_now_add=True)),
                ("handled", models.BooleanField(db_index=True, default=False)),
                (
                    "execution",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="events", to="executions.execution"
                    ),
                ),
                (
                    "step",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="executions.steprun",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Upload",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("file_id", models.CharField(max_length=100)),
                ("size", models.BigIntegerField()),
                ("digest", models.CharField(max_length=64)),
                (
                    "execution",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="uploads", to="executions.execution"
                    ),
                ),
                (
                    "stored",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="projects.storedfile",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="DayTotal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField()),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("succeeded", "Succeeded"),
                            ("completed_with_errors", "Completed with errors"),
                            ("failed", "Failed"),
                            ("stopped", "Stopped"),
                            ("skipped", "Skipped"),
                        ],
                        max_length=30,
                    ),
                ),
                ("executions", models.BigIntegerField(default=0)),
                ("rows_loaded", models.BigIntegerField(default=0)),
                ("seconds", models.FloatField(default=0)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="day_totals", to="projects.project"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("project", "day", "status"), name="one_day_total")],
            },
        ),
        migrations.CreateModel(
            name="OutputTable",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=300)),
                ("loaded_at", models.DateTimeField()),
                ("rows_loaded", models.BigIntegerField()),
                ("execution_number", models.BigIntegerField()),
                ("lineage", models.JSONField(default=dict)),
                (
                    "connection",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tables", to="connections.connection"
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tables", to="projects.project"
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
                "constraints": [models.UniqueConstraint(fields=("connection", "name"), name="one_output_table")],
            },
        ),
        migrations.AddConstraint(
            model_name="plan",
            constraint=models.UniqueConstraint(fields=("project", "name"), name="plan_name_in_project"),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(fields=["lane", "status", "finished_at"], name="executions__lane_d00850_idx"),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(fields=["lane", "id"], name="executions__lane_7789f4_idx"),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                fields=["project", "id", "status", "plan_name", "triggered_by", "started_at", "finished_at"],
                name="executions__project_f7a211_idx",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(fields=["project", "status"], name="executions__project_9504ac_idx"),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(fields=["finished_at"], name="executions__finishe_0695c7_idx"),
        ),
        migrations.AddConstraint(
            model_name="rememberedvalue",
            constraint=models.UniqueConstraint(fields=("plan", "step", "parameter"), name="one_remembered_value"),
        ),
        migrations.AddIndex(
            model_name="steprun",
            index=models.Index(fields=["receipt_place", "finished_at"], name="executions__receipt_668345_idx"),
        ),
        migrations.AddConstraint(
            model_name="steprun",
            constraint=models.UniqueConstraint(fields=("execution", "position"), name="one_run_of_each_step"),
        ),
        migrations.AddIndex(
            model_name="statisticssheet",
            index=models.Index(fields=["project", "group", "id"], name="executions__project_73b32b_idx"),
        ),
    ]
