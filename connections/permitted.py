"""The folders of the portal's machines that its operator lets a project use."""

from pathlib import Path

from projects.models import Project


def permitted_folders(project: Project) -> tuple[Path, ...]:
    return ()
