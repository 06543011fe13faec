import click

from controlplane.cli.client import Api, echo_table


@click.group()
def users() -> None:
    """Manage who can sign in. For admins."""


@users.command()
@click.argument("username")
@click.option("--role", type=click.Choice(["viewer", "operator", "admin"]), default="viewer", show_default=True)
@click.password_option()
def add(username: str, role: str, password: str) -> None:
    """Add a user who signs in with a password."""
    Api().post("users/", json={"username": username, "role": role, "password": password})
    click.echo(f"Added {username} with the {role} role.")


@users.command("list")
def list_users() -> None:
    """List users and their roles."""
    echo_table(["username", "role"], [[user["username"], user["role"]] for user in Api().each("users/")])
