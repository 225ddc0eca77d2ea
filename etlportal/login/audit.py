"""Audits what users do with their own accounts. These entries belong to no project, so only superusers see them."""

from typing import Any

from allauth.account import signals as account
from allauth.mfa import signals as mfa

from projects.audit import audit_record

_SENTENCES = {
    account.user_logged_in: ("logged in to", "the site"),
    account.password_changed: ("changed", "their password"),
    mfa.authenticator_added: ("added", "a second factor"),
    mfa.authenticator_removed: ("removed", "a second factor"),
    mfa.authenticator_reset: ("renewed", "their recovery codes"),
}


def audit_accounts() -> None:
    for signal in _SENTENCES:
        signal.connect(_record)


def _record(signal: Any, user: Any, **kwargs: Any) -> None:
    action, subject = _SENTENCES[signal]
    audit_record(project=None, actor=user.get_username(), action=action, subject=subject)
