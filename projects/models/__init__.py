from projects.models.history import AuditEntry, Version
from projects.models.members import GroupRole, Membership, ProviderGroup, Role, Token
from projects.models.tenants import Defined, Project, ProjectLock, StoredFile, fields_of

__all__ = [
    "AuditEntry",
    "Defined",
    "GroupRole",
    "Membership",
    "Project",
    "ProjectLock",
    "ProviderGroup",
    "Role",
    "StoredFile",
    "Token",
    "Version",
    "fields_of",
]
