from django.contrib.auth.views import LogoutView
from django.urls import path, re_path

from frontend import mount
from frontend.live import NewsConsumer
from frontend.sign_in import SignInView

urlpatterns = [
    path("sign-in/", SignInView.as_view()),
    path("sign-out/", LogoutView.as_view()),
    re_path("^assets/", mount.assets),
    re_path("", mount.pages),
]

websocket_urlpatterns = [
    path("ws/runs/", NewsConsumer.as_asgi()),
    path("ws/runs/<int:run_id>/", NewsConsumer.as_asgi()),
]
