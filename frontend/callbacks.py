"""What callbacks share: who is calling, and whether they really clicked."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import flask
from dash import Input, Output, State, callback, ctx
from dash.exceptions import PreventUpdate

from apps.accounts.models import Role, User

USER_KEY = "rollhouse.user"


def current_user() -> User:
    return flask.request.environ[USER_KEY]


def can_operate() -> bool:
    """For choosing what to show. The services check the role themselves."""
    return current_user().has_role(Role.OPERATOR)


def navigation() -> Output:
    """An output that takes the address of the page to go to."""
    return Output("location", "href", allow_duplicate=True)


def on_click(button: str | dict[str, Any], *dependencies: Output | State) -> Callable[[Callable[..., Any]], Any]:
    """A callback for a button, which is given the states and not the count of clicks. Use it for every button.

    Dash also fires a callback when its button is first drawn, whatever `prevent_initial_call` says.
    """
    outputs = [dependency for dependency in dependencies if isinstance(dependency, Output)]
    states = [dependency for dependency in dependencies if isinstance(dependency, State)]
    # Disabled while it works, so that a double click does not start two runs.
    busy = [(Output(button, "disabled"), True, False)] if isinstance(button, str) else None

    def register(handler: Callable[..., Any]) -> Any:
        @callback(*outputs, Input(button, "n_clicks"), *states, running=busy, prevent_initial_call=True)
        @wraps(handler)
        def if_clicked(_: Any, *values: Any) -> Any:
            if not any(trigger["value"] for trigger in ctx.triggered):
                raise PreventUpdate
            return handler(*values)

        return if_clicked

    return register
