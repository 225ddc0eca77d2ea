from projects.definition import Definition


class FileLayout(Definition):
    """How a file is read."""
