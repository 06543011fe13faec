"""Sweeps whose runs have logged made-up curves, without training."""

from apps.ingest.services import ingest_events
from apps.runs.models import Run
from apps.runs.services.sweeps import start_sweep
from rollhouse.events import encode_number
from runtime.spec import load_preset
from tests.support.helpers import metrics, numbered

TAG = "reward/sums/mean"


def log_curve(run, values, status="finished", **other_tags):
    """Logs `values` under TAG from step 1 on. Each of `other_tags` has one value at every step."""
    events = [metrics(step, **{TAG: encode_number(value)}, **other_tags) for step, value in enumerate(values, 1)]
    run.attempts.create(number=1)
    ingest_events(run.pk, 1, numbered(*events))
    Run.objects.filter(pk=run.pk).update(status=status, step=len(values))


def sweep_with(operator, *variants, **other_tags):
    """Each variant has, for each seed, a curve or a pair of a curve and a status. The rates go up by 0.1."""
    rates = [number / 10 for number in range(1, len(variants) + 1)]
    sweep = start_sweep(operator, "rates", load_preset("smoke"), {"optimizer.lr": rates}, seeds=max(map(len, variants)))
    for rate, curves in zip(rates, variants, strict=True):
        for run, curve in zip(sweep.runs.filter(variant=f"lr={rate}").order_by("id"), curves, strict=False):
            log_curve(run, *(curve if isinstance(curve, tuple) else [curve]), **other_tags)
    return sweep
