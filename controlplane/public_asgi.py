"""The share port's application: public links and nothing else. Give it a process of its own."""

import os

from channels.routing import ProtocolTypeRouter, URLRouter
from django.conf import settings
from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")
# No other route is loaded here, and no session is ever read.
settings.ROOT_URLCONF = "frontend.public"
settings.MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "frontend.policy.PolicyMiddleware",
    "django.middleware.common.CommonMiddleware",
]
django_application = get_asgi_application()

from controlplane.body_limit import with_body_limit  # noqa: E402
from frontend.live.consumers import no_such_socket  # noqa: E402
from frontend.public import websocket_urlpatterns  # noqa: E402

application = ProtocolTypeRouter(
    {
        "http": with_body_limit(django_application),
        "websocket": URLRouter([*websocket_urlpatterns, no_such_socket]),
    }
)
