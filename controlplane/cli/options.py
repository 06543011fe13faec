"""Options that several commands take."""

from pathlib import Path

import click

from runtime.errors import InputError

run_argument = click.argument("run", type=int)
reason_option = click.option("--reason", default="", help="Kept in the run's history.")
set_option = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting: optimizer.lr=1e-5."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print every field, as one JSON array.")
timeout_option = click.option(
    "--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Give up after this long, and exit with 1."
)
out_option = click.option(
    "--out", required=True, type=click.Path(path_type=Path), help="A folder that does not exist yet."
)


def name_after(spec_name: str) -> str:
    """Returns the default of `--name`: the name of the spec's file, or of its folder if the file is run.yaml."""
    file = Path(spec_name)
    return (file.resolve().parent.name if file.stem == "run" else "") or file.stem


def vacant_folder(out: Path) -> Path:
    """Makes way for the folder that `--out` names, and refuses one that holds anything."""
    out = out.resolve()
    try:
        if out.exists():
            out.rmdir()
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    return out
