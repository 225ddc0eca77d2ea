"""Settings come from the environment. With none, the portal needs no outside service."""

import hashlib
import socket
from pathlib import Path

import environ

from connections.permitted import folders_by_slug
from etlportal.api.settings import REST_FRAMEWORK, SPECTACULAR_SETTINGS  # noqa: F401
from etlportal.backends.configuration import database_settings
from etlportal.home import open_home, stored_key
from etlportal.login.configuration import Oidc, public_url
from etlportal.services.configuration import redis_url
from notifications.configuration import mail_settings

env = environ.Env()
_PACKAGE = Path(__file__).parent

HOME = open_home(env.str("ETLPORTAL_HOME", "") or "~/.etlportal")
# Equal on machines that share the folder.
HOME_ID = stored_key(HOME / "home.id")
# The stored key has 256 bits, but fewer than the 50 characters that Django's deployment check asks for.
SECRET_KEY = env.str("ETLPORTAL_SECRET_KEY", "") or hashlib.sha256(stored_key(HOME / "secret.key").encode()).hexdigest()
# The first key encrypts. All of them decrypt.
ENCRYPTION_KEYS = env.list("ETLPORTAL_ENCRYPTION_KEYS", default=[]) or stored_key(HOME / "encryption.key").split()
KEEP_REJECTS_DAYS = env.int("ETLPORTAL_KEEP_REJECTS_DAYS", 30)
ALLOWED_HOSTS = env.list("ETLPORTAL_ALLOWED_HOSTS", default=["localhost", "127.0.0.1", "[::1]"])
# Where connections may lead: networks and host names. Empty: anywhere that is not refused outright.
OUTBOUND_ALLOW = env.list("ETLPORTAL_OUTBOUND_ALLOW", default=[])
# The folders of these machines that each project may read and write, by its slug.
PERMITTED_FOLDERS = folders_by_slug(env.list("ETLPORTAL_PERMITTED_FOLDERS", default=[]))
KEEP_FILES_DAYS = env.int("ETLPORTAL_KEEP_FILES_DAYS", 7)
MAX_UPLOAD_BYTES = env.int("ETLPORTAL_MAX_UPLOAD_MB", 1024) * 2**20
MAX_MAILED_BYTES = env.int("ETLPORTAL_MAX_MAILED_MB", 10) * 2**20
TRANSFORM_MEMORY_MB = max(env.int("ETLPORTAL_TRANSFORM_MEMORY_MB", 300), 100)
TRANSFORM_SECONDS = env.int("ETLPORTAL_TRANSFORM_SECONDS", 1800)
TRANSFORM_SPILL_GB = env.int("ETLPORTAL_TRANSFORM_SPILL_GB", 50)
KEEP_STATISTICS_DAYS = env.int("ETLPORTAL_KEEP_STATISTICS_DAYS", 90)
KEEP_LOGS_DAYS = env.int("ETLPORTAL_KEEP_LOGS_DAYS", 90)
KEEP_HISTORY_DAYS = env.int("ETLPORTAL_KEEP_HISTORY_DAYS", 400)
METRICS_TOKEN = env.str("ETLPORTAL_METRICS_TOKEN", "")
DEBUG = False

REDIS_URL = redis_url(env.str("REDIS_URL", ""))
WAKE_WORKERS = "etlportal.celery:wake"
WORKER_SLOTS = max(env.int("ETLPORTAL_WORKER_SLOTS", 4), 1)
RUNS_PER_PROJECT = max(env.int("ETLPORTAL_RUNS_PER_PROJECT", WORKER_SLOTS - 1), 1)
LEASE_SECONDS = max(env.int("ETLPORTAL_LEASE_SECONDS", 30), 3)

EMAIL_URL = env.str("EMAIL_URL", "")
if EMAIL_URL:
    vars().update(mail_settings(EMAIL_URL))
EMAIL_TIMEOUT = 15
DEFAULT_FROM_EMAIL = env.str("ETLPORTAL_MAIL_FROM", "") or f"etlportal@{socket.gethostname()}"

DATABASES = {"default": database_settings(env.str("DATABASE_URL", ""), HOME)}
# mssql-python's pool would hand a forked process its parent's connection.
DATABASE_CONNECTION_POOLING = False
# MySQL and Oracle lack allauth's conditional constraints. The portal's own models have none.
SILENCED_SYSTEM_CHECKS = ["models.W036"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "etlportal",
    "notifications",
    "executions",
    "jobs",
    "connections",
    "projects",
    "etlportal.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "etlportal.login",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "etlportal.login.apps.SocialAccountConfig",
    "django_celery_beat",
    "django_htmx",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]
MIDDLEWARE = [
    "etlportal.login.request_limits.limit_requests",
    "django.middleware.security.SecurityMiddleware",
    "csp.middleware.CSPMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "etlportal.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # A wheel carries the checkout's templates/ inside the package.
        "DIRS": [next(d for d in (_PACKAGE / "_templates", _PACKAGE.parent / "templates") if d.is_dir())],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "etlportal.pages.context.services",
            ]
        },
    }
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
AUTHENTICATION_BACKENDS = ["etlportal.login.local_login.PasswordBackend"]
LOGIN_URL = ACCOUNT_LOGOUT_REDIRECT_URL = "/accounts/login/"
LOGIN_REDIRECT_URL = "/"
SESSION_COOKIE_AGE = env.int("ETLPORTAL_SESSION_MINUTES", 240) * 60
ACCOUNT_ADAPTER = "etlportal.login.local_login.AccountAdapter"
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SESSION_REMEMBER = True
MFA_ADAPTER = "etlportal.login.second_factor.SecondFactorAdapter"
MFA_SUPPORTED_TYPES = ["totp", "recovery_codes"]
MFA_TOTP_ISSUER = "etlportal"
MFA_TOTP_TOLERANCE = 1
SOCIALACCOUNT_ADAPTER = "etlportal.login.provider_login.ProviderAdapter"
# Failed logins are counted here, so every worker must see it, and a flood of names must not push a count out.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "etlportal_cache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}

OIDC: Oidc | None = None
if _issuer := env.str("ETLPORTAL_OIDC_ISSUER", ""):
    _client_id = env.str("ETLPORTAL_OIDC_CLIENT_ID", "")
    OIDC = Oidc(
        issuer=_issuer,
        client_id=_client_id,
        client_secret=env.str("ETLPORTAL_OIDC_CLIENT_SECRET", ""),
        label=env.str("ETLPORTAL_OIDC_LABEL", "") or "Single sign-on",
        scopes=(env.str("ETLPORTAL_OIDC_SCOPES", "") or "openid profile email").replace(",", " ").split(),
        groups_claim=env.str("ETLPORTAL_OIDC_GROUPS_CLAIM", "") or "groups",
        audience=env.str("ETLPORTAL_OIDC_AUDIENCE", "") or _client_id,
        api_clients=[_client_id, *env.list("ETLPORTAL_OIDC_API_CLIENTS", default=[])],
    )

PUBLIC_URL = env.str("ETLPORTAL_PUBLIC_URL", "")
_behind_tls = False
if PUBLIC_URL:
    _url = public_url(PUBLIC_URL)
    PUBLIC_URL = _url.geturl()
    ALLOWED_HOSTS.append(f"[{_url.hostname}]" if _url.netloc.startswith("[") else _url.hostname)
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
    if _behind_tls := _url.scheme == "https":
        SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
        SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
        SECURE_SSL_HOST = _url.netloc
        SECURE_REDIRECT_EXEMPT = [r"^(healthz|metrics)$"]
        SECURE_HSTS_SECONDS = 365 * 24 * 3600
        SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
# Links in notifications begin with it. `serve` fills in its own port.
LINK_BASE = PUBLIC_URL or "http://127.0.0.1:8000"
ALLAUTH_TRUSTED_PROXY_COUNT = env.int("ETLPORTAL_PROXY_COUNT", 1 if _behind_tls else 0)
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "img-src": ["'self'", "data:"],
        "object-src": ["'none'"],
        "base-uri": ["'none'"],
        "form-action": ["'self'"],
        "frame-ancestors": ["'none'"],
    }
}
DATA_UPLOAD_MAX_MEMORY_SIZE = 10 * 2**20
# Django would put a larger file on the disk unencrypted.
FILE_UPLOAD_HANDLERS = ["django.core.files.uploadhandler.MemoryFileUploadHandler"]
FILE_UPLOAD_MAX_MEMORY_SIZE = DATA_UPLOAD_MAX_MEMORY_SIZE
# A mapping has up to 1,000 columns, each with a row of form fields.
DATA_UPLOAD_MAX_NUMBER_FIELDS = 15_000

STATIC_URL = "static/"
WHITENOISE_USE_FINDERS = True
MEDIA_ROOT = HOME / "files"
FILE_UPLOAD_PERMISSIONS = 0o600

TIME_ZONE = "UTC"
USE_I18N = False
FORMAT_MODULE_PATH = "etlportal.formats"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"timed": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "timed"}},
    "root": {"handlers": ["stderr"], "level": "ERROR"},
}
