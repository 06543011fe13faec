"""Runs the `vision` preset through the whole product, once for each seed, and prints a line of JSON for each."""

import json
from random import Random

import click

from benchmarks.quickstart import measure, no_overrides
from runtime.demo.shapes import QUESTION, counting_tasks
from runtime.media.item import Media
from tests.e2e.stack import Stack

TAG = "eval/shapes/avg@n"


def shuffled_dataset(stack: Stack) -> dict[str, object]:
    """Uploads the preset's tasks, each with the picture of another. Returns the settings that train on them."""
    pictures: list[Media] = []
    answers = [task.answer for task in counting_tasks(pictures.append)]
    Random(0).shuffle(pictures)
    rows = ({"prompt": QUESTION, "image": p.data_url, "answer": a} for p, a in zip(pictures, answers, strict=True))
    (stack.folder / "shuffled.jsonl").write_text("\n".join(map(json.dumps, rows)))
    stack.command("datasets", "add", "shuffled.jsonl")
    return {"sources.0.data": {"dataset": "shuffled"}}


@click.command()
@click.argument("seeds", nargs=-1, type=int)
@click.option("--shuffled", is_flag=True, help="Give each task the picture of another.")
def main(seeds: tuple[int, ...], shuffled: bool) -> None:
    for seed in seeds or (0, 1, 2):
        click.echo(json.dumps(measure(seed, "vision", TAG, shuffled_dataset if shuffled else no_overrides)))


if __name__ == "__main__":
    main()
