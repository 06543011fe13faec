"""Turns a condition on a column, such as `metric:reward>0.5`, into a filter of runs."""

import re
from datetime import UTC, datetime, timedelta
from math import isfinite
from typing import Any

from django.db.models import Case, FloatField, Func, Q, TextField, Value, When, lookups
from django.db.models.functions import Cast, Coalesce
from django.utils import timezone

from apps.workspace.columns import METRIC, Column, FieldColumn, MetricColumn, SettingColumn, find_column
from runtime.errors import InputError

OPERATOR = re.compile(r"(!=|<=|>=|=|<|>|~)")
COMPARISONS = {
    "=": lookups.Exact,
    "<": lookups.LessThan,
    "<=": lookups.LessThanOrEqual,
    ">": lookups.GreaterThan,
    ">=": lookups.GreaterThanOrEqual,
}
AGO = re.compile(r"([0-9]{1,5})([hd])")


def parse_condition(text: str) -> Q:
    """Returns the filter that a condition stands for. `!=` keeps every run that `=` leaves out."""
    parts = OPERATOR.split(text)
    if len(parts) < 3:
        raise InputError(
            f"The condition '{text:.100}' needs one of =, !=, <, <=, >, >= and ~, as in setting:optimizer.lr<1e-5."
        )
    # A tag may itself hold such a sign, and so may the text that another column is compared with.
    at = len(parts) - 2 if text.startswith(METRIC) else 1
    column = find_column("".join(parts[:at]).strip())
    operator = parts[at]
    wanted = "".join(parts[at + 1 :]).strip()
    if operator == "!=":
        return ~Q(Coalesce(_compare(column, "=", wanted), Value(False)))
    return Q(_compare(column, operator, wanted))


def contains(expression: Any, text: str) -> lookups.Regex:
    """Returns the test of whether an expression holds this text, whatever the capitals of either.

    Postgres's own way ignores only the capitals of ASCII in a database with no locale, such as the private one.
    """
    spellings = [sorted({one for one in (char, char.lower(), char.upper()) if len(one) == 1}) for char in text]
    pattern = "".join(f"[{''.join(chars)}]" if len(chars) > 1 else re.escape(chars[0]) for chars in spellings)
    return lookups.Regex(expression, pattern)


def _compare(column: Column, operator: str, wanted: str) -> Any:
    match column:
        case SettingColumn() if operator == "~" or (operator == "=" and _as_number(wanted) is None):
            return _compare_text(column, column.text, operator, "" if wanted == "null" else wanted)
        case SettingColumn():
            is_number = lookups.Exact(Func(column.value, function="jsonb_typeof", output_field=TextField()), "number")
            number = Case(When(is_number, then=Cast(column.text, FloatField())))
            test = _compare_number(column, number, operator, wanted)
            # A name or a revision may be text that reads as a number.
            return Q(test) | Q(lookups.Exact(column.text, wanted)) if operator == "=" else test
        case MetricColumn():
            return _compare_number(column, column.order, operator, wanted)
        case FieldColumn(kind="number"):
            return _compare_number(column, Cast(column.value, FloatField()), operator, wanted)
        case FieldColumn(kind="time"):
            return _compare_time(column, operator, wanted)
    return _compare_text(column, column.value, operator, wanted)


def _compare_text(column: Column, expression: Any, operator: str, wanted: str) -> Any:
    text = Coalesce(expression, Value(""), output_field=TextField())
    if operator not in ("=", "~"):
        raise InputError(f"{column.key} is text. Compare it with =, with != or, for a part of it, with ~.")
    return contains(text, wanted) if operator == "~" else lookups.Exact(text, wanted)


def _compare_number(column: Column, expression: Any, operator: str, wanted: str) -> Any:
    number = _as_number(wanted)
    if number is None or operator == "~":
        raise InputError(f"Compare {column.key:.100} with a number, by =, !=, <, <=, > or >=. Got '{wanted:.100}'.")
    return COMPARISONS[operator](expression, number)


def _compare_time(column: FieldColumn, operator: str, wanted: str) -> Any:
    cure = f"Compare {column.key} by < or > with a date, such as 2026-03-31, or with a time ago, such as 7d or 12h."
    if operator in ("=", "~"):
        raise InputError(cure)
    if ago := AGO.fullmatch(wanted):
        moment = timezone.now() - timedelta(hours=int(ago[1]) * (24 if ago[2] == "d" else 1))
    else:
        try:
            moment = datetime.fromisoformat(wanted)
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            raise InputError(cure) from None
    return COMPARISONS[operator](column.value, moment)


def _as_number(text: str) -> float | None:
    """Reads a finite number, which may be a percentage, since that is how the table shows a share."""
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    return number if isfinite(number) else None
