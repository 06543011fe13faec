"""Sets the webhooks of runs, and delivers each alert to the server's webhook and to its run's."""

import logging
from collections.abc import Sequence
from datetime import timedelta

import httpx
from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.addresses import is_web_address
from apps.common.background import enqueue, exclusively
from apps.common.encryption import Unreadable, explain_unreadable
from apps.metrics.messages import webhook_body
from apps.metrics.models import Alert, Delivery, Webhook
from apps.runs.models import LogLine, Run
from apps.runs.news import announce
from runtime.errors import InputError

logger = logging.getLogger(__name__)
RETRY_FOR = timedelta(hours=6)
TIMEOUT_SECONDS = 5


@transaction.atomic
def set_webhook(actor: User, run: Run, url: str) -> Webhook:
    """Has the run's alerts posted to `url`, in place of any address that it had, and as well as to the server's."""
    require(actor, Role.OPERATOR)
    url = url.strip()
    if not is_web_address(url):
        raise InputError("Give the webhook's whole address, which starts with https:// or http://.")
    record_change(actor, "set the webhook of", run)
    return Webhook.objects.update_or_create(run=run, defaults={"url": url, "host": httpx.URL(url).host})[0]


@transaction.atomic
def remove_webhook(actor: User, run: Run) -> None:
    """Removes the run's webhook, if it has one, with whatever was still to be sent to it."""
    require(actor, Role.OPERATOR)
    if Webhook.objects.filter(run=run).delete()[0]:
        record_change(actor, "removed the webhook of", run)


def webhook_of(actor: User, run: Run) -> Webhook | None:
    """Returns the run's webhook, which only an operator may see."""
    require(actor, Role.OPERATOR)
    return Webhook.objects.filter(run=run).first()


def queue_deliveries(alerts: Sequence[Alert]) -> None:
    """Has these new alerts sent to each webhook that is to hear of them."""
    of_runs = dict(Webhook.objects.filter(run__in={alert.run_id for alert in alerts}).values_list("run", "pk"))
    owed = [Delivery(alert=alert) for alert in alerts if settings.ALERT_WEBHOOK]
    owed += [Delivery(alert=alert, webhook_id=of_runs[alert.run_id]) for alert in alerts if alert.run_id in of_runs]
    if Delivery.objects.bulk_create(owed):
        enqueue("send_alerts")


def send_alerts() -> None:
    """Tries once to make each delivery that is owed. One that fails holds up no other."""
    with exclusively("send alerts") as held:
        if not held:
            return
        # The addresses that cannot take anything just now, each with why.
        unavailable: dict[str, str] = {}
        owed = Delivery.objects.select_related("alert__run", "webhook").order_by("id")
        last_id = 0
        while some := list(owed.filter(id__gt=last_id)[:100]):
            last_id = some[-1].pk
            for delivery in some:
                _deliver(delivery, unavailable)


def _deliver(delivery: Delivery, unavailable: dict[str, str]) -> None:
    """Posts one alert. Its delivery stays owed only if a later try may go better."""
    url = delivery.webhook.url if delivery.webhook else settings.ALERT_WEBHOOK
    if not url or delivery.alert.run.binned:
        delivery.delete()  # The server has been started again with no webhook, or the run has been deleted.
    elif isinstance(url, Unreadable):
        _fail(delivery, explain_unreadable("Its address"))
    elif url in unavailable:
        _fail(delivery, unavailable[url])
    else:
        _post(delivery, url, unavailable)


def _post(delivery: Delivery, url: str, unavailable: dict[str, str]) -> None:
    try:
        # As a stream, so that a reply's body, which could be endless, is never read.
        with httpx.stream("POST", url, json=webhook_body(delivery.alert), timeout=TIMEOUT_SECONDS) as reply:
            problem = f"It answered {reply.status_code}."
    except httpx.TransportError as error:
        # Only the kind of error is given, because its text may hold the address.
        unavailable[url] = f"It cannot be reached ({type(error).__name__})."
        _fail(delivery, unavailable[url])
        return
    if reply.is_success:
        delivery.delete()
    elif reply.status_code in (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.REQUEST_TIMEOUT):
        unavailable[url] = problem
        _fail(delivery, problem)
    else:
        _fail(delivery, problem, is_final=not reply.is_server_error)


def _fail(delivery: Delivery, problem: str, is_final: bool = False) -> None:
    """Says in the run's log when a delivery first fails and when it is given up, and drops it in that case."""
    alert = delivery.alert
    if is_final or timezone.now() - alert.raised > RETRY_FOR:
        delivery.delete()
        outlook = "It will not be sent again."
    elif not delivery.has_failed:
        Delivery.objects.filter(pk=delivery.pk).update(has_failed=True)
        outlook = "It will be tried again each minute."
    else:
        return
    whose = "run's" if delivery.webhook_id else "server's"
    text = f"The {whose} webhook did not take the alert '{alert.get_kind_display()}'. {problem} {outlook}"
    logger.warning("%s: %s", alert.run, text)
    LogLine.objects.create(run=alert.run, time=timezone.now(), level="warning", text=text)
    announce(alert.run_id)
