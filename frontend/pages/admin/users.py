"""The pages of accounts. An admin manages everyone's; the others manage their own tokens and password."""

from typing import Any

from dash import ALL, Output, State, dcc, html, no_update, set_props
from dash.development.base_component import Component

from apps.accounts import services
from apps.accounts.models import Role, User
from apps.accounts.selectors import get_token, get_user, visible_changes, visible_users
from frontend import components as ui
from frontend.callbacks import clicked, current_user, navigation, on_click
from frontend.edits import Edit, Values
from runtime.errors import InputError

ROLES = "A viewer reads. An operator also starts, steers and shares runs. An admin also manages users and servers."
UPLOADS = "May upload code"
UPLOAD_WARNING = "An operator's code then runs under the server's own account, and can read all that the server can."
CHANGES_SHOWN = 20
SHOWN_USER = State("user-id", "data")
ACCESS = Edit("user-seen", {"role": "the role", "is_active": "Enabled", "may_upload_code": UPLOADS})


def layout(query: dict[str, str]) -> Component:
    """Draws the list of users, the form that adds one, and the latest entries of the change log."""
    services.require(current_user(), Role.ADMIN)
    form = ui.fields(
        ui.field("User name", dcc.Input("", id="new-username", type="text", autoComplete="off")),
        _password_field("Password", "first-password", "At least 8 characters."),
        _role_field("first-role", Role.VIEWER),
    )
    log = [
        [ui.ago(change.created), str(change.actor or "the server"), f"{change.action} {change.target}"]
        for change in visible_changes(current_user())[:CHANGES_SHOWN]
    ]
    return ui.stack(
        ui.page_header("Users", ROLES),
        ui.card(None, html.Div(_listing(), id="users")),
        ui.card("Add a user", form, ui.outcome("add-user-result"), html.Div(ui.button("Add", "add-user", "primary"))),
        ui.fold("Latest changes", ui.table(["When", "Who", "What"], log)),
    )


def account_layout(query: dict[str, str], user_id: int | None = None) -> Component:
    """Draws one user's account, or with no id the caller's own."""
    me = current_user()
    user = get_user(me, user_id or me.pk)
    tokens = html.Div(_tokens(user), id="tokens")
    return ui.stack(
        html.Div(_heading(user), id="user-heading"),
        _access_form(user) if me.has_role(Role.ADMIN) else None,
        ui.card("API tokens", tokens, *(_token_form() if user == me else []), note="A token acts as its owner."),
        _password_form(user) if user == me else None,
        dcc.Store(id="user-id", data=user.pk),
    )


@on_click(
    "add-user",
    Output("users", "children"),
    Output("add-user-result", "children"),
    State("new-username", "value"),
    State("first-password", "value"),
    State("first-role", "value"),
)
def add(username: str, password: str, role: str) -> tuple[Any, Component]:
    """Adds a user, and redraws the list."""
    try:
        user = services.create_user(current_user(), username.strip(), password, role)
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    _clear("new-username", "first-password")
    return _listing(), ui.banner(f"Added {user} with the {role} role.", "success")


@on_click(
    "save-user",
    Output("user-heading", "children"),
    Output("user-result", "children"),
    SHOWN_USER,
    ACCESS.seen,
    State("user-role", "value"),
    State("user-enabled", "value"),
    State("user-uploads", "value"),
    State("user-password", "value"),
)
def save(
    user_id: int, seen: Values, role: str, enabled: list[str], uploads: list[str], password: str
) -> tuple[Any, Component]:
    """Saves what was changed of a user's role, state, rights and password, and shows the account as it now is."""
    me = current_user()
    typed = {"role": role, "is_active": bool(enabled), "may_upload_code": bool(uploads)}
    try:
        with ACCESS.saving(seen, typed, lambda: _access(get_user(me, user_id))) as changes:
            user = services.change_user(me, get_user(me, user_id), password=password or None, **changes)
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    _clear("user-password")
    set_props("user-role", {"value": user.role})
    set_props("user-enabled", {"value": ["Enabled"] if user.is_active else []})
    set_props("user-uploads", {"value": [UPLOADS] if user.may_upload_code else []})
    ACCESS.remember(_access(user))
    return _heading(user), ui.banner("Saved.", "success")


@on_click("remove-user", navigation(), SHOWN_USER)
def remove(user_id: int) -> str:
    """Removes a user, and goes back to the list."""
    services.remove_user(current_user(), get_user(current_user(), user_id))
    return "/users"


@on_click("make-token", Output("tokens", "children"), Output("new-token", "children"), State("token-name", "value"))
def make_token(name: str) -> tuple[Any, Component]:
    """Makes an API token for the caller, and shows its secret this once."""
    try:
        _, secret = services.create_token(current_user(), name)
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    _clear("token-name")
    copy = html.Button("Copy", className="button small", **ui.data(action="copy", text=secret))
    shown: list[Any] = ["Keep it now: it is not shown again.", html.Code(secret), copy]
    return _tokens(current_user()), ui.banner(html.Span(shown, className="actions"), "success")


@on_click({"revoke-token": ALL}, Output("tokens", "children", allow_duplicate=True))
def revoke_token() -> Component:
    """Revokes the clicked token, and redraws its owner's list."""
    token = get_token(current_user(), clicked()["revoke-token"])
    services.revoke_token(current_user(), token)
    return _tokens(token.user)


@on_click(
    "change-password",
    Output("password-result", "children"),
    State("old-password", "value"),
    State("new-password", "value"),
)
def change_password(old: str, new: str) -> Component:
    """Changes the caller's own password, which ends all their sessions."""
    try:
        services.change_own_password(current_user(), old, new)
    except InputError as error:
        return ui.banner(str(error), "error")
    return ui.banner(["Changed, and signed out everywhere. ", html.A("Sign in again", href="/sign-in/")], "success")


def _listing() -> Component:
    rows = [
        [
            dcc.Link(user.username, href=f"/users/{user.pk}"),
            f"{user.role}, and may upload code" if user.may_upload_code else user.role,
            _state(user),
            len(user.tokens.all()),
            ui.ago(user.last_login) if user.last_login else "never",
        ]
        for user in visible_users(current_user()).prefetch_related("tokens").order_by("username")
    ]
    return ui.table(["Name", "Role", "State", "Tokens", "Last signed in"], rows)


def _heading(user: User) -> Component:
    return ui.page_header([html.Span(user.username), _state(user)], f"Has the {user.role} role.")


def _state(user: User) -> Component:
    return html.Span("enabled", className="badge ready") if user.is_active else ui.badge("disabled")


def _tokens(user: User) -> Component:
    rows = []
    for token in user.tokens.order_by("-id"):
        question = ui.data(confirm=f"Revoke {token.name}? Whatever uses it stops working.")
        revoke = ui.button("Revoke", {"revoke-token": token.pk}, "small danger", **question)
        rows.append([token.name, ui.ago(token.created), ui.ago(token.used) if token.used else "never", revoke])
    return ui.table(["Name", "Made", "Last used", ""], rows) if rows else html.P("None yet.", className="muted")


def _token_form() -> list[Component]:
    name = ui.field("Name of a new token", dcc.Input("", id="token-name", type="text"), "Say what will use it.")
    return [
        html.Div(id="new-token"),
        ui.fields(name),
        html.Div(ui.button("Make a token", "make-token", **ui.data(enter="on"))),
    ]


def _access(user: User) -> Values:
    return {"role": user.role, "is_active": user.is_active, "may_upload_code": user.may_upload_code}


def _access_form(user: User) -> Component:
    enabled = ui.switch("user-enabled", user.is_active, "Enabled")
    uploads = ui.switch("user-uploads", user.may_upload_code, UPLOADS)
    # The server acts as this account, so nothing else about it may change.
    is_fixed = user.username == services.LOCAL_ADMIN
    form = ui.fields(
        html.Div(_role_field("user-role", user.role), hidden=is_fixed),
        html.Div(ui.field("Account", enabled, "Disabling it stops its sessions and tokens."), hidden=is_fixed),
        ui.field("Code", uploads, UPLOAD_WARNING),
        html.Div(_password_field("Reset the password", "user-password", "Leave it empty to keep it."), hidden=is_fixed),
    )
    remove = ui.button("Remove", "remove-user", "danger", hidden=is_fixed, **ui.data(confirm=f"Remove {user}?"))
    buttons = html.Div([ui.button("Save", "save-user", "primary"), remove], className="actions")
    return ui.card("Access", form, ui.outcome("user-result"), buttons, ACCESS.store(_access(user)))


def _password_form(user: User) -> Component:
    lacks = "" if user.has_usable_password() else "You have none, so leave this empty."
    form = ui.fields(
        _password_field("Present password", "old-password", lacks, "current-password"),
        _password_field("New password", "new-password", "At least 8 characters."),
    )
    change = html.Div(ui.button("Change the password", "change-password", **ui.data(enter="on")))
    return ui.card("Password", form, ui.outcome("password-result"), change)


def _role_field(id: str, role: str) -> Component:
    return ui.field("Role", dcc.Dropdown(Role.values, role, id=id, clearable=False, searchable=False))


def _password_field(label: str, id: str, help: str, completes: str = "new-password") -> Component:
    return ui.field(label, dcc.Input("", id=id, type="password", autoComplete=completes), help)


def _clear(*ids: str) -> None:
    for id in ids:
        set_props(id, {"value": ""})
