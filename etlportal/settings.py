"""Settings come from the environment. With none, the portal needs no outside service."""

from pathlib import Path

import environ

from etlportal.api.settings import REST_FRAMEWORK, SPECTACULAR_SETTINGS  # noqa: F401
from etlportal.home import open_home, stored_key

env = environ.Env()
_PACKAGE = Path(__file__).parent

HOME = open_home(env.str("ETLPORTAL_HOME", "") or "~/.etlportal")
SECRET_KEY = env.str("ETLPORTAL_SECRET_KEY", "") or stored_key(HOME / "secret.key")
# The first key encrypts. All of them decrypt.
ENCRYPTION_KEYS = env.list("ETLPORTAL_ENCRYPTION_KEYS", default=[]) or stored_key(HOME / "encryption.key").split()
KEEP_REJECTS_DAYS = env.int("ETLPORTAL_KEEP_REJECTS_DAYS", 30)
ALLOWED_HOSTS = env.list("ETLPORTAL_ALLOWED_HOSTS", default=["localhost", "127.0.0.1", "[::1]"])
# Where connections may lead: networks and host names. Empty: anywhere that is not refused outright.
OUTBOUND_ALLOW = env.list("ETLPORTAL_OUTBOUND_ALLOW", default=[])
REDIS_URL = env.str("REDIS_URL", "")
DEBUG = False

if env.str("DATABASE_URL", ""):
    DATABASES = {"default": env.db("DATABASE_URL")}
else:
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": HOME / "portal.sqlite3"}}
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    # A transaction that begins by reading fails at once, instead of waiting, when it comes to write.
    DATABASES["default"]["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": 30}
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
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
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
            ]
        },
    }
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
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
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["stderr"], "level": "ERROR"},
}
