"""What callbacks share: who is calling, and what they clicked."""

from base64 import b64decode
from collections.abc import Callable
from functools import wraps
from typing import Any

import flask
from dash import Input, Output, State, callback, ctx, dcc, set_props
from dash.exceptions import PreventUpdate

from apps.accounts.models import Role, User
from frontend.components import ButtonId, click_store

USER_KEY = "rollhouse.user"
# The app puts these in its frame, which is never redrawn.
CLICK_STORES: list[dcc.Store] = []


def current_user() -> User:
    """Returns the signed-in user whose request is being served."""
    return flask.request.environ[USER_KEY]


def can_operate() -> bool:
    """Returns whether the user is at least an operator.

    Use it to choose what to show: the services check the role themselves.
    """
    return current_user().has_role(Role.OPERATOR)


def navigation() -> Output:
    """Returns an output that takes the address of the page to go to."""
    return Output("location", "href", allow_duplicate=True)


def clicked() -> dict[str, Any]:
    """Returns the id of the button that was clicked, in a callback that serves several."""
    return ctx.triggered[0]["value"]["button"]


def on_click(button: ButtonId, *dependencies: Output | State) -> Callable[[Callable[..., Any]], Any]:
    """Registers a button's callback, which is given the values of the states. Use it for every button.

    The click arrives through a store that main.js writes. With the button itself as the input, Dash would call again
    whenever the button was redrawn, and throw away the reply to a click that was still under way.

    Only a click may change anything: the browser sends any other callback again if it fails (assets/dash_requests.js).
    """
    outputs = [dependency for dependency in dependencies if isinstance(dependency, Output)]
    states = [dependency for dependency in dependencies if isinstance(dependency, State)]
    CLICK_STORES.append(dcc.Store(id=click_store(button)))
    # The button is disabled while its callback works, so that a double click does not start two runs.
    busy = [(Output(button, "disabled"), True, False)] if isinstance(button, str) else None

    def register(handler: Callable[..., Any]) -> Any:
        @callback(*outputs, Input(click_store(button), "data"), *states, running=busy, prevent_initial_call=True)
        @wraps(handler)
        def if_clicked(click: Any, *values: Any) -> Any:
            if click is None:
                raise PreventUpdate
            return handler(*values)

        return if_clicked

    return register


def on_file(button: str, *dependencies: Output | State) -> Callable[[Callable[..., Any]], Any]:
    """Registers the callback of a `file_button`, which is given the file's content, its name, and then the states."""
    outputs = [dependency for dependency in dependencies if isinstance(dependency, Output)]
    states = [dependency for dependency in dependencies if isinstance(dependency, State)]

    def register(handler: Callable[..., Any]) -> Any:
        @callback(*outputs, Input(button, "contents"), State(button, "filename"), *states, prevent_initial_call=True)
        @wraps(handler)
        def if_chosen(data_url: str | None, name: str, *values: Any) -> Any:
            if data_url is None:
                raise PreventUpdate
            # Otherwise choosing the same file again would not count as a change.
            set_props(button, {"contents": None})
            return handler(b64decode(data_url.partition(",")[2]), name, *values)

        return if_chosen

    return register
