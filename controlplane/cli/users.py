"""The `rollhouse users` commands, which manage a server's accounts."""

import click

from controlplane.cli.client import Api, echo_list
from controlplane.cli.options import json_option
from runtime.errors import InputError, suggest

ROLE = click.Choice(["viewer", "operator", "admin"])


@click.group()
def users() -> None:
    """Manage who can sign in. For admins."""


@users.command()
@click.argument("username")
@click.option("--role", type=ROLE, default="viewer", show_default=True)
@click.password_option()
def add(username: str, role: str, password: str) -> None:
    """Add a user who signs in with a password."""
    Api().post("users/", json={"username": username, "role": role, "password": password})
    click.echo(f"Added {username} with the {role} role.")


@users.command("list")
@json_option
def list_users(as_json: bool) -> None:
    """List users and their roles."""
    echo_list(
        Api().each("users/"),
        ["username", "role", "state"],
        as_json,
        lambda user: [user["username"], user["role"], "enabled" if user["is_active"] else "disabled"],
    )


@users.command()
@click.argument("username")
@click.option("--role", type=ROLE)
@click.option("--enable/--disable", "is_active", default=None, help="Disabling stops their sessions and tokens.")
@click.option("--password", "resets", is_flag=True, help="Ask for a new password.")
@click.option(
    "--allow-code/--forbid-code",
    "may_upload_code",
    default=None,
    help="Whether they may upload code, which then runs under the server's own account.",
)
def change(
    username: str, role: str | None, is_active: bool | None, resets: bool, may_upload_code: bool | None = None
) -> None:
    """Change a user's role, password or right to upload code, or disable them."""
    api = Api()
    ids = {user["username"]: user["id"] for user in api.each("users/")}
    if username not in ids:
        raise InputError(f"There is no user named '{username}'. {suggest(username, ids)}")
    password = click.prompt("New password", hide_input=True, confirmation_prompt=True) if resets else None
    given = {"role": role, "is_active": is_active, "password": password, "may_upload_code": may_upload_code}
    user = api.patch(f"users/{ids[username]}/", json={key: value for key, value in given.items() if value is not None})
    click.echo(f"{username} has the {user['role']} role, and is {'enabled' if user['is_active'] else 'disabled'}.")
    if may_upload_code is not None:
        click.echo(f"They {'may' if may_upload_code else 'may not'} upload code.")
