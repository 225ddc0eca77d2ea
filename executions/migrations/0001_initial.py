import uuid

import django.db.models.deletion
from django.db import migrations, models

import executions.models.history


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("jobs", "0001_initial"),
        ("projects", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Plan",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("version", models.PositiveIntegerField(default=0, editable=False)),
                (
                    "stop_on_failure",
                    models.BooleanField(default=True, help_text="Skips the remaining steps once one has failed."),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="%(class)ss", to="projects.project"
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
                ("uuid", models.UUIDField(default=uuid.uuid4, editable=False, unique=True)),
                ("plan_name", models.CharField(max_length=100, verbose_name="plan")),
                ("definition", models.JSONField()),
                ("overrides", models.JSONField(default=dict)),
                ("dry_run", models.BooleanField(default=False)),
                ("triggered_by", models.CharField(max_length=200)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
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
                        on_delete=django.db.models.deletion.CASCADE, related_name="executions", to="projects.project"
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
                    "parameter_set",
                    models.CharField(blank=True, help_text="May be empty where the job has only one.", max_length=100),
                ),
                ("name", models.CharField(blank=True, help_text="Empty: the job's name.", max_length=100)),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT, related_name="steps", to="jobs.job"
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
                ("position", models.PositiveIntegerField()),
                ("name", models.CharField(max_length=100)),
                ("load_id", models.UUIDField(default=uuid.uuid4, editable=False, unique=True, verbose_name="receipt")),
                ("phase", models.CharField(blank=True, max_length=40)),
                ("rows_read", models.BigIntegerField(default=0)),
                ("rows_loaded", models.BigIntegerField(default=0)),
                ("rows_rejected", models.BigIntegerField(default=0)),
                ("rows_filtered", models.BigIntegerField(default=0)),
                ("rows_unchanged", models.BigIntegerField(default=0)),
                ("rows_deleted", models.BigIntegerField(default=0)),
                ("rows_replaced", models.BigIntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("causes", models.JSONField(default=list)),
                ("warnings", models.JSONField(default=list)),
                ("unsettled", models.BooleanField(db_index=True, default=False)),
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
            ],
            options={
                "ordering": ["position"],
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
        migrations.AddConstraint(
            model_name="plan",
            constraint=models.UniqueConstraint(fields=("project", "name"), name="plan_name_in_project"),
        ),
        migrations.AddConstraint(
            model_name="steprun",
            constraint=models.UniqueConstraint(fields=("execution", "position"), name="one_run_of_each_step"),
        ),
    ]
