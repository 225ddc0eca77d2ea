import atexit
import os
import shutil
import tempfile

os.environ["ETLPORTAL_HOME"] = tempfile.mkdtemp(prefix="etlportal-tests-")
for _name in ("REDIS_URL", "EMAIL_URL", "ETLPORTAL_PUBLIC_URL", "ETLPORTAL_OIDC_ISSUER"):
    os.environ.pop(_name, None)
# Puts the portal's own data on that server, in a database whose name begins with test_.
TEST_DATABASE_URL = os.environ["DATABASE_URL"] = os.environ.get("ETLPORTAL_TEST_DATABASE_URL", "")
atexit.register(shutil.rmtree, os.environ["ETLPORTAL_HOME"], ignore_errors=True)

from etlportal.settings import *  # noqa: E402, F403
from etlportal.settings import DATABASES, HOME  # noqa: E402

# Commands that tests start have a database of their own.
del os.environ["DATABASE_URL"]
if not TEST_DATABASE_URL:
    # A file, as in real use: threads share it through connections of their own.
    DATABASES["default"]["TEST"] = {"NAME": HOME / "test.sqlite3"}
    DATABASES["default"]["OPTIONS"]["init_command"] = "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
