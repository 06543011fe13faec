from typing import Any

from django.contrib.auth import login
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.accounts.services import user_for_sign_in_key


class SignInView(LoginView):
    """By password, or by the link that `rollhouse up` prints. A plain Django page, so Dash stays behind the gate."""

    template_name = "sign_in.html"

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if "key" not in request.GET:
            return super().get(request, *args, **kwargs)
        if user := user_for_sign_in_key(request.GET["key"]):
            login(request, user)
            return redirect(self.get_success_url())
        return self.render_to_response(self.get_context_data(bad_link=True), status=403)
