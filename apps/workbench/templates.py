"""Saves, lists and removes templates."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.background import take_turn
from apps.common.errors import Conflict
from apps.common.names import clean_name
from apps.harnesses.library import expanded
from apps.workbench.models import Template
from runtime.spec import parse_spec


def visible_templates(user: User) -> QuerySet[Template]:
    """Returns every template, by name."""
    require(user, Role.OPERATOR)
    return Template.objects.select_related("owner").order_by("name")


def get_template(user: User, template_id: int) -> Template:
    """Returns one template, or raises Http404."""
    return get_object_or_404(visible_templates(user), pk=template_id)


def may_change(user: User, template: Template) -> bool:
    """Returns whether the user may replace or remove a template. Its owner and the admins may."""
    return template.owner_id == user.pk or user.has_role(Role.ADMIN)


@transaction.atomic
def save_template(actor: User, name: str, values: Any) -> Template:
    """Saves a spec as a template. It replaces the user's own template of that name, and nobody else's."""
    require(actor, Role.OPERATOR)
    name = clean_name(name, "template")
    spec = parse_spec(expanded(values)).model_dump(mode="json", exclude_defaults=True)
    take_turn("save a template")
    template = Template.objects.filter(name=name).first() or Template(name=name, owner=actor)
    if template.owner != actor:
        raise Conflict(f"{template.owner} has a template of this name. Choose another name.")
    template.spec = spec
    template.save()
    record_change(actor, "saved the template", template)
    return template


@transaction.atomic
def remove_template(actor: User, template: Template) -> None:
    """Removes a template. Runs that were started from it have their own copy of its spec."""
    require(actor, Role.OPERATOR if may_change(actor, template) else Role.ADMIN)
    record_change(actor, "removed the template", template)
    template.delete()
