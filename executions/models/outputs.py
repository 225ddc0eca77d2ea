"""What procedures have returned. It can hold patient values, so it is encrypted."""

import json

from django.db import models

from connections.connectors.base.procedure import Plain
from projects.definition import NAME_LENGTH
from projects.encryption import decrypt, encrypt


class Sealed(models.Model):
    """The value of one parameter, by its bare name."""

    parameter = models.CharField(max_length=300)
    sealed = models.TextField(editable=False)

    class Meta:
        abstract = True

    @staticmethod
    def seal(value: Plain) -> str:
        return encrypt(json.dumps(value).encode()).decode()

    def value(self) -> Plain:
        """Raises `WrongKey`."""
        value: Plain = json.loads(decrypt(self.sealed.encode()))
        return value


class StepOutput(Sealed):
    """Written before the commit, so it counts only once its step is known to have committed.

    It is kept while a later step or a rerun can need it.
    """

    run = models.ForeignKey("executions.StepRun", models.CASCADE, related_name="outputs")
    # A reset takes it back.
    to_remember = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f'"{self.parameter}" of the step "{self.run}"'


class RememberedValue(Sealed):
    """It refers to its step and parameter by name, as an edit replaces the rows of a plan's steps."""

    plan = models.ForeignKey("executions.Plan", models.CASCADE, related_name="remembered")
    step = models.CharField(max_length=NAME_LENGTH)
    execution_number = models.BigIntegerField()
    at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["step", "parameter"]
        constraints = [models.UniqueConstraint(fields=["plan", "step", "parameter"], name="one_remembered_value")]

    def __str__(self) -> str:
        return f'"{self.parameter}" of the step "{self.step}"'
