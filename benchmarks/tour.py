"""Takes the tour in Chromium, once for each seed, and prints when the alert came and when the cheating had fallen."""

import shutil
import time
from pathlib import Path

import click

from benchmarks.measuring import cpu_name, show
from tests.e2e.browser import signed_in_page
from tests.e2e.stack import Stack
from tests.e2e.tour import build_the_lab_model, take_tour


def measure(seed: int, model: Path) -> dict[str, object]:
    started, minutes = time.monotonic(), {}

    def note_the_time(screen: str, _part: object) -> None:
        minutes[screen] = round((time.monotonic() - started) / 60, 1)

    with Stack() as stack, signed_in_page(stack) as page:
        shutil.copytree(model, stack.home / "models" / model.name)
        run = stack.post("runs/", name="tour", preset="tour", overrides={"seed": seed})["id"]
        alert_step, risen, fallen = take_tour(stack, page, run, note_the_time)
    return {"seed": seed, "alert_step": alert_step, "risen": risen, "fallen": fallen, "minutes": minutes}


@click.command()
@click.argument("seeds", nargs=-1, type=int)
def main(seeds: tuple[int, ...]) -> None:
    started = time.monotonic()
    model = build_the_lab_model()
    show({"cpu": cpu_name(), "minutes_to_build_the_model": (time.monotonic() - started) / 60})
    for seed in seeds or (0, 1, 2):
        show(measure(seed, model))


if __name__ == "__main__":
    main()
