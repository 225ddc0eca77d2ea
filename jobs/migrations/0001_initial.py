import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("connections", "0001_initial"),
        ("projects", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="PseudonymKey",
            fields=[
                (
                    "project",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="projects.project",
                    ),
                ),
                ("sealed", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Chain",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("version", models.PositiveIntegerField(default=0, editable=False)),
                ("created_by", models.CharField(blank=True, editable=False, max_length=200)),
                ("transforms", models.TextField(blank=True, help_text="A list, as YAML or JSON.")),
                (
                    "tests",
                    models.TextField(blank=True, help_text="Inputs with what must come of them, as YAML or JSON."),
                ),
                ("description", models.TextField(blank=True)),
                ("inputs", models.TextField(help_text="As YAML or JSON: [{column: systolic, type: DOUBLE}]")),
                ("outputs", models.TextField(help_text="As YAML or JSON: [{column: is_high, type: BOOLEAN}]")),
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
            name="Job",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("version", models.PositiveIntegerField(default=0, editable=False)),
                ("created_by", models.CharField(blank=True, editable=False, max_length=200)),
                ("transforms", models.TextField(blank=True, help_text="A list, as YAML or JSON.")),
                (
                    "tests",
                    models.TextField(blank=True, help_text="Inputs with what must come of them, as YAML or JSON."),
                ),
                (
                    "query",
                    models.TextField(blank=True, help_text="AQL, HFQL or SQL, with parameters as $name or :name."),
                ),
                (
                    "view",
                    models.TextField(
                        blank=True,
                        help_text="For a FHIR server, in place of a query: a SQL-on-FHIR ViewDefinition, as YAML or JSON.",
                    ),
                ),
                (
                    "file",
                    models.TextField(
                        blank=True, help_text="For files, in place of a query, as YAML or JSON: {id: labs}"
                    ),
                ),
                (
                    "request",
                    models.TextField(blank=True, help_text="For a REST API, in place of a query, as YAML or JSON."),
                ),
                (
                    "documents",
                    models.TextField(blank=True, help_text="For MongoDB, in place of a query, as YAML or JSON."),
                ),
                ("table", models.CharField(blank=True, help_text="table, or schema.table", max_length=300)),
                ("output", models.TextField(blank=True, help_text="For files, in place of a table, as YAML or JSON.")),
                (
                    "send",
                    models.TextField(blank=True, help_text="For a REST API, in place of a table, as YAML or JSON."),
                ),
                (
                    "adopt_table",
                    models.BooleanField(
                        default=False, help_text="Lets the job change rows that this project never loaded."
                    ),
                ),
                (
                    "key",
                    models.JSONField(
                        blank=True, default=list, help_text="The columns by which MERGE and REPLACE find rows."
                    ),
                ),
                (
                    "keep_latest_by",
                    models.CharField(
                        blank=True, help_text="For MERGE: a column whose highest value wins.", max_length=100
                    ),
                ),
                (
                    "incremental",
                    models.TextField(
                        blank=True,
                        help_text="Reads only what has changed, as YAML or JSON: {} for AQL, or {cursor: updated_at}",
                    ),
                ),
                (
                    "skip_unchanged",
                    models.BooleanField(
                        default=False, help_text="Reads all, and loads only the keys whose rows have changed."
                    ),
                ),
                (
                    "statistics",
                    models.TextField(
                        blank=True,
                        help_text="Writes down what became of each row, as YAML or JSON: {} or {group: labs, key: [id]}",
                    ),
                ),
                (
                    "keep",
                    models.TextField(
                        blank=True,
                        help_text="Keeps the rows for later runs, as YAML or JSON: {} or {transformed: false, days: 3}",
                    ),
                ),
                (
                    "parameters",
                    models.TextField(
                        blank=True, help_text="Their types and choices, as YAML or JSON: [{name: month, type: DATE}]"
                    ),
                ),
                (
                    "rejects_table",
                    models.CharField(
                        blank=True,
                        help_text="A table of the target, to which each load adds its rejects.",
                        max_length=300,
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="%(class)ss", to="projects.project"
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="jobs_reading",
                        to="connections.connection",
                    ),
                ),
                (
                    "target",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="jobs_writing",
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
            name="MappingColumn",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("column", models.CharField(max_length=100)),
                (
                    "source",
                    models.CharField(
                        blank=True,
                        help_text="A column of the query, then fields: systolic.magnitude",
                        max_length=2000,
                        verbose_name="from",
                    ),
                ),
                (
                    "type",
                    models.CharField(
                        default="STRING", help_text="Such as STRING(20), DOUBLE or DECIMAL(10,2).", max_length=40
                    ),
                ),
                ("required", models.BooleanField(default=False)),
                (
                    "unit",
                    models.CharField(blank=True, help_text="Rejects a magnitude in any other unit.", max_length=100),
                ),
                (
                    "partial_dates",
                    models.CharField(
                        choices=[("reject", "reject"), ("start", "start")], default="reject", max_length=10
                    ),
                ),
                ("index", models.BooleanField(default=False)),
                ("comment", models.CharField(blank=True, max_length=1000)),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="mapping", to="jobs.job"
                    ),
                ),
            ],
            options={
                "verbose_name": "mapped column",
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="ParameterSet",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                (
                    "values",
                    models.JSONField(
                        blank=True, default=dict, help_text='JSON: {"since": "2024-01-01"}, or a list of such.'
                    ),
                ),
                (
                    "action",
                    models.CharField(
                        choices=[
                            ("TRUNCATE", "TRUNCATE"),
                            ("DROP", "DROP"),
                            ("KEEP", "KEEP"),
                            ("REPLACE_SET", "REPLACE_SET"),
                            ("MERGE", "MERGE"),
                            ("REPLACE", "REPLACE"),
                        ],
                        default="TRUNCATE",
                        max_length=20,
                    ),
                ),
                (
                    "error_limit",
                    models.PositiveIntegerField(
                        blank=True, default=0, help_text="How many rejects are allowed. Empty: any number.", null=True
                    ),
                ),
                ("delete_table_after_fail", models.BooleanField(default=False)),
                (
                    "allow_empty",
                    models.BooleanField(default=False, help_text="Lets a load with no rows replace existing ones."),
                ),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="parameter_sets", to="jobs.job"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Template",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("version", models.PositiveIntegerField(default=0, editable=False)),
                ("created_by", models.CharField(blank=True, editable=False, max_length=200)),
                ("description", models.TextField(blank=True)),
                ("query", models.TextField()),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="%(class)ss", to="projects.project"
                    ),
                ),
            ],
            options={
                "verbose_name": "query template",
                "ordering": ["name"],
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Use",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("place", models.JSONField()),
                (
                    "by_chain",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="uses", to="jobs.chain"
                    ),
                ),
                (
                    "by_job",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="uses", to="jobs.job"
                    ),
                ),
                (
                    "chain",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.RESTRICT, related_name="used_by", to="jobs.chain"
                    ),
                ),
                (
                    "connection",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="used_by",
                        to="connections.connection",
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="chain",
            constraint=models.UniqueConstraint(fields=("project", "name"), name="chain_name_in_project"),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(fields=("project", "name"), name="job_name_in_project"),
        ),
        migrations.AddConstraint(
            model_name="template",
            constraint=models.UniqueConstraint(fields=("project", "name"), name="template_name_in_project"),
        ),
    ]
