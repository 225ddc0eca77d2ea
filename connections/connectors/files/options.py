from connections.connectors.base.options import ConnectionDefinition


class FolderConnection(ConnectionDefinition):
    """A folder on the portal's machines."""


class SftpConnection(ConnectionDefinition):
    """A folder on an SFTP server."""


class UploadConnection(ConnectionDefinition):
    """Files that are uploaded with each run."""


class DownloadConnection(ConnectionDefinition):
    """Files that stay in the portal, to be downloaded from the report."""
