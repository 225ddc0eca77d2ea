from pydantic import Field

from connections.connectors.files.formats.layout import FileLayout


class FileSelection(FileLayout):
    """Which files a job reads."""

    id: str = Field("", description="For an upload: its file ID.")
