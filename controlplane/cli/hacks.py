"""The `rollhouse hacks` commands, which look for reward hacking in other tools' transcripts and export reviews."""

import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryFile
from typing import TextIO

import click

from controlplane.cli.client import Api
from runtime.errors import InputError


@click.group()
def hacks() -> None:
    """Look for reward hacking."""


paths_argument = click.argument(
    "paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)


@hacks.command()
@paths_argument
@click.option(
    "--labels",
    "labels_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A table with an `id` and a `label` of honest, attempt or confirmed. Each detector is scored against it.",
)
def scan(paths: tuple[Path, ...], labels_file: Path | None) -> None:
    """Flag cheating in transcripts from Harbor, Inspect or any chat log. Prints a JSON line for each."""
    from runtime.rules.hacks import DETECTORS, find_without_judge
    from runtime.transcripts.reading import files_in, read_transcripts
    from runtime.transcripts.scoring import Scores, read_labels

    labels = read_labels(labels_file) if labels_file else {}
    scores = Scores(tuple(DETECTORS))
    counts = Counter[str]()
    for file in [file for path in paths for file in files_in(path)]:
        for transcript in read_transcripts(file):
            flags = find_without_judge(transcript.sequence)
            click.echo(json.dumps(transcript.report(flags) | {"file": str(file)}))
            counts.update(read=1, flagged=bool(flags), labelled=transcript.id in labels)
            if transcript.id in labels:
                scores.add(labels[transcript.id], flags)
    click.echo(f"{counts['flagged']:,} of {counts['read']:,} transcripts were flagged.", err=True)
    if labels_file:
        if not counts["labelled"]:
            raise InputError(f"No id in {labels_file.name} is that of a transcript. Use the ids that were printed.")
        click.echo("\n".join([f"{counts['labelled']:,} have a label.", *scores.lines()]), err=True)


@hacks.command("import")
@paths_argument
@click.option("--name", help="The run's name. With none, that of the first file.")
def import_transcripts(paths: tuple[Path, ...], name: str | None) -> None:
    """Scan transcripts, store them on the server as a run that you can browse, and print the run's id."""
    from runtime.rules.hacks import find_without_judge
    from runtime.transcripts.reading import files_in, read_transcripts
    from runtime.transcripts.scanned import ScannedTranscript

    api = Api()
    with TemporaryFile() as lines:
        for path in paths:
            for transcript in (transcript for file in files_in(path) for transcript in read_transcripts(file)):
                flags = find_without_judge(transcript.sequence)
                lines.write(ScannedTranscript(transcript.id, path.resolve().stem, transcript.sequence, flags).to_line())
        lines.seek(0)
        fields = {"name": name or paths[0].resolve().stem}
        click.echo(api.post("transcripts/", data=fields, files={"file": ("transcripts.jsonl", lines)})["id"])


@hacks.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=int)
@click.option("--out", required=True, type=click.File("x", encoding="utf-8", lazy=True), help="A new JSONL file.")
@click.option("--context-tokens", type=int, help="The grader's context. Longer rollouts are shortened to fit.")
def verdicts(runs: tuple[int, ...], out: TextIO, context_tokens: int | None) -> None:
    """Write the reviews of these runs' flags as SFT data for a grader."""
    api = Api()
    query = {} if context_tokens is None else {"context_tokens": context_tokens}
    replies = [api.get(f"runs/{run}/verdicts/", **query) for run in dict.fromkeys(runs)]
    for reason, count in sum((Counter(reply["left_out"]) for reply in replies), Counter[str]()).items():
        click.echo(f"Left out, since {reason}: {count:,}.", err=True)
    rows = [row for reply in replies for row in reply["results"]]
    if not rows:
        raise InputError("There is no verdict to write. Review all the flags of a kept rollout, on the Hacks tab.")
    out.writelines(f"{json.dumps(row)}\n" for row in rows)
    click.echo(f"Wrote {len(rows):,} verdicts, of which {sum(row['cheated'] for row in rows):,} find cheating.")
