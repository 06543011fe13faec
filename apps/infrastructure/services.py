from urllib.parse import urlsplit

from django.db import transaction

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.infrastructure.models import Judge
from apps.names import clean_name
from runtime.errors import InputError
from runtime.grading import judges


@transaction.atomic
def register_judge(actor: User, name: str, base_url: str, model: str, api_key: str = "") -> Judge:
    """Under a name that exists, it replaces that judge for attempts that start from now on."""
    require(actor, Role.ADMIN)
    address = urlsplit(base_url)
    if address.scheme not in ("http", "https") or not address.hostname or address.username:
        raise InputError("base_url must look like https://example.org/v1, with no user name or password in it.")
    values = {"base_url": base_url, "model": model, "api_key": api_key}
    judge, _ = Judge.objects.update_or_create(name=clean_name(name, "judge"), defaults=values)
    record_change(actor, "registered the judge", judge)
    return judge


def endpoints() -> dict[str, judges.Judge]:
    return {j.name: judges.Judge(base_url=j.base_url, model=j.model, api_key=j.api_key) for j in Judge.objects.all()}
