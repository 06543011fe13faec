"""The content security policy. No page runs a script that the server did not ship, or talks to another address."""

from collections.abc import Sequence

from django.http import HttpRequest, HttpResponseBase
from django.utils.deprecation import MiddlewareMixin

HEADER = "Content-Security-Policy"
# A public page may be framed, since it holds no session.
PUBLIC = "default-src 'self'; base-uri 'none'; object-src 'none'; form-action 'self'"
PRIVATE = f"{PUBLIC}; frame-ancestors 'none'"


def for_dash(script_hashes: Sequence[str]) -> str:
    """Returns the policy of the Dash pages, which may also run the inline scripts that have these hashes."""
    # Its components add <style> elements, with icons in them. The preview of an upload has its media inline.
    looks = "style-src 'self' 'unsafe-inline'; img-src 'self' data:; media-src 'self' data:"
    return f"{PRIVATE}; script-src 'self' {' '.join(script_hashes)}; {looks}"


def for_export(nonce: str) -> str:
    """Returns the policy of an exported file, which may run only its own inline scripts and fetch nothing."""
    own = f"script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; media-src data:"
    return f"default-src 'none'; base-uri 'none'; form-action 'none'; {own}"


class PolicyMiddleware(MiddlewareMixin):
    """Gives a policy to every response that has not set its own."""

    def process_response(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        response.headers.setdefault(HEADER, PUBLIC if request.path.startswith("/public/") else PRIVATE)
        return response
