"""Django's settings. An operator changes them by the environment variables in docs/reference/settings.md."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import dj_database_url
import django_stubs_ext

from apps.common.addresses import is_web_address
from controlplane import home
from controlplane.local.postgres import PrivatePostgres
from runtime.errors import InputError

django_stubs_ext.monkeypatch()


def _count(name: str, default: int) -> int:
    value = os.environ.get(name, str(default))
    if not value.isdecimal() or int(value) < 1:
        raise InputError(f"{name} must be a whole number from 1, got '{value}'.")
    return int(value)


def _list(name: str, separator: str) -> list[str]:
    return [item.strip() for item in os.environ.get(name, "").split(separator) if item.strip()]


HOME = home.home()
ARTIFACTS_URL = os.environ.get("ROLLHOUSE_ARTIFACTS_URL", str(HOME / "artifacts")).rstrip("/")
FILE_ROOTS = [Path(root).expanduser().resolve() for root in _list("ROLLHOUSE_FILE_ROOTS", os.pathsep)]
CODE_ROOTS = [Path(root).expanduser().resolve() for root in _list("ROLLHOUSE_CODE_ROOTS", os.pathsep)]
CODE_MODULES = _list("ROLLHOUSE_CODE_MODULES", ",")
ENVIRONMENT_URLS = [url.rstrip("/") for url in _list("ROLLHOUSE_ENVIRONMENT_URLS", ",")]
MAX_LIVE_JOBS = _count("ROLLHOUSE_MAX_JOBS", 2)
MAX_LIVE_RUNS = _count("ROLLHOUSE_MAX_RUNS", 1)
STALLED_AFTER_SECONDS = _count("ROLLHOUSE_STALLED_AFTER", 900)
REQUESTS_PER_MINUTE = _count("ROLLHOUSE_REQUESTS_PER_MINUTE", 12_000)
LARGEST_UPLOAD_BYTES = _count("ROLLHOUSE_MAX_UPLOAD_MB", 32_768) * 2**20
# Where drivers and the command line reach the server, and where browsers do.
SERVER_URL = os.environ.get("ROLLHOUSE_URL", "http://127.0.0.1:8000").rstrip("/")
PUBLIC_URL = os.environ.get("ROLLHOUSE_PUBLIC_URL", SERVER_URL).rstrip("/")
# Where the public reaches shared links.
SHARE_URL = os.environ.get("ROLLHOUSE_SHARE_URL", PUBLIC_URL).rstrip("/")
ALERT_WEBHOOK = os.environ.get("ROLLHOUSE_ALERT_WEBHOOK", "")
if ALERT_WEBHOOK and not is_web_address(ALERT_WEBHOOK):
    raise InputError("ROLLHOUSE_ALERT_WEBHOOK must be a whole address, which starts with http:// or https://.")

SECRET_KEY = os.environ.get("ROLLHOUSE_SECRET_KEY") or home.secret_key()
DEBUG = False
_public, _server, _share = urlsplit(PUBLIC_URL), urlsplit(SERVER_URL), urlsplit(SHARE_URL)
ALLOWED_HOSTS = [
    "localhost",
    "127.0.0.1",
    "[::1]",
    *(f"[{url.hostname}]" if ":" in str(url.hostname) else str(url.hostname) for url in (_public, _server, _share)),
    *_list("ROLLHOUSE_ALLOWED_HOSTS", ","),
]
CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _public.scheme == "https"
if os.environ.get("ROLLHOUSE_HTTPS_ONLY", "0") not in ("", "0"):
    # Not the default: it needs a proxy that sends X-Forwarded-Proto, and browsers remember it for a year.
    if _public.scheme != "https":
        raise InputError("ROLLHOUSE_HTTPS_ONLY needs a --public-url that starts with https://.")
    SECURE_SSL_REDIRECT, SECURE_SSL_HOST = True, _public.netloc
    # Drivers and the command line come straight to the server, and links may have a host of their own.
    SECURE_REDIRECT_EXEMPT = ["^api/", "^healthz$", "^public/"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
# Cookies are shared between the ports of a host, so the usual names would clash with other local Django sites.
SESSION_COOKIE_NAME = "rollhouse_session"
CSRF_COOKIE_NAME = "rollhouse_csrf"

try:
    _database = dj_database_url.parse(os.environ.get("DATABASE_URL") or PrivatePostgres(HOME).url)
except ValueError:
    raise InputError("DATABASE_URL must look like postgres://USER:PASSWORD@HOST:PORT/NAME.") from None
if _database["ENGINE"] != "django.db.backends.postgresql":
    raise InputError("DATABASE_URL must name a PostgreSQL database: Rollhouse also uses it as its queue and live feed.")
_database["OPTIONS"] = {**_database.get("OPTIONS", {}), "pool": {"min_size": 1, "max_size": 20}}
_database["CONN_HEALTH_CHECKS"] = True
DATABASES = {"default": _database}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
BROKER_URL = os.environ.get("ROLLHOUSE_BROKER_URL", "pgmq://")

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "rest_framework",
    "drf_spectacular",
    "apps.accounts",
    "apps.datasets",
    "apps.harnesses",
    "apps.infrastructure",
    "apps.runs",
    "apps.metrics",
    "apps.trajectories",
    "apps.penalties",
    "apps.ingest",
    "apps.sharing",
    "apps.workspace",
    "apps.workbench",
    "frontend",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "frontend.policy.PolicyMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "apps.common.bodies.JsonLimitsMiddleware",
    "apps.common.ignored.IgnoredNamesMiddleware",
]
_IN_MEMORY = {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}
# Apart, so that a flood of answers cannot push a count out.
CACHES = {"default": _IN_MEMORY, "rates": _IN_MEMORY | {"LOCATION": "rates", "OPTIONS": {"MAX_ENTRIES": 100_000}}}
ROOT_URLCONF = "controlplane.urls"
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
TIME_ZONE = "UTC"
USE_I18N = False
# Room for a batch of events. Uploaded files do not count towards it.
DATA_UPLOAD_MAX_MEMORY_SIZE = 64 * 2**20

AUTH_USER_MODEL = "accounts.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "/sign-in/"
LOGIN_REDIRECT_URL = "/"

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "apps.accounts.authentication.BearerAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["apps.accounts.authentication.ViewersOnlyRead"],
    "DEFAULT_THROTTLE_CLASSES": ["apps.accounts.authentication.UserRate"],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["apps.common.rest.JSONRenderer"],
    "DEFAULT_PAGINATION_CLASS": "apps.common.rest.NewestFirst",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "apps.common.rest.handle_exception",
    # Escapes let a reply carry any text that a file held, even half a surrogate pair.
    "UNICODE_JSON": False,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Rollhouse",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "COMPONENT_SPLIT_REQUEST": True,
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_AUTHENTICATION": [],
    "POSTPROCESSING_HOOKS": ["controlplane.openapi.add_run_spec"],
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    # It warns that the broker's URL has no host, which is unused: the connection string is a transport option.
    "loggers": {"kombu.connection": {"level": "ERROR"}},
}
