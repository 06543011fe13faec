"""Launching a sweep: a run for each seed of each variant, all or none."""

import pytest

from apps.runs.models import Run, Sweep
from apps.runs.services import sweeps
from runtime.errors import InputError
from runtime.spec import load_preset, parse_spec
from runtime.spec.grid import expand_grid, name_variants, parse_grid, parse_seeds

RATES = {"optimizer.lr": [1e-5, 3e-5]}


def launch(api, **body):
    return api.post("/api/v1/sweeps/", {"name": "rates", "preset": "smoke", "grid": RATES, "seeds": 3} | body)


def test_one_launch_queues_every_seed_of_every_variant_with_the_first_seeds_first(api):
    sweep = launch(api, overrides={"steps": 5, "seed": 10}).json()
    queue = Run.objects.filter(status="queued").order_by("queued")
    assert [(run.spec["seed"], run.spec["optimizer"]["lr"], run.spec["steps"]) for run in queue] == [
        (seed, rate, 5) for seed in (10, 11, 12) for rate in (1e-5, 3e-5)
    ]
    assert [run["id"] for run in sweep["runs"]] == [run.pk for run in queue]
    assert [run.revision.controls["lr"] for run in queue[:2]] == [1e-5, 3e-5]
    second = api.get(f"/api/v1/runs/{queue[1].pk}/").json()
    assert (second["name"], second["sweep"], second["variant"]) == ("rates lr=3e-05 seed=10", sweep["id"], "lr=3e-05")
    assert api.get("/api/v1/sweeps/").json()["results"] == [sweep]


def test_a_sweep_may_be_of_seeds_alone_and_have_a_long_name(api):
    runs = launch(api, name="n" * 100, grid={}, seeds=[7, 3]).json()["runs"]
    assert [(run["name"], run["variant"]) for run in runs] == [("n" * 93 + f" seed={seed}", "") for seed in (7, 3)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"grid": {"optimizer.lr": [1e-5, "fast"]}}, "because of the variant 'lr=fast'"),
        ({"grid": {"optimizer.rl": [1, 2]}}, "Did you mean 'lr'?"),
        ({"grid": {"optimizer.lr": [1e-5, 1e-5]}}, "come to the same spec"),
        ({"grid": {"optimizer.lr": 1e-5}}, "a list of at least one value"),
        ({"grid": {"seed": [1, 2]}}, "as `seeds`"),
        ({"grid": {f"key{number}": [0, 1] for number in range(40)}}, "at most 100"),
        ({"seeds": 51}, "102 runs"),
        ({"seeds": 0}, "at least one seed"),
        ({"seeds": [1, 1]}, "given twice"),
        ({"seeds": [1, -1]}, "seed: "),
        ({"seeds": "some"}, "seeds: "),
        ({"cluster": "nowhere"}, "nowhere"),
        ({"variants": []}, "exactly one of"),
    ],
)
def test_a_mistake_anywhere_starts_nothing(api, body, message):
    reply = launch(api, **body)
    assert reply.status_code == 400
    assert message in reply.json()["detail"]
    assert (Run.objects.count(), Sweep.objects.count()) == (0, 0)


def test_a_grid_that_the_spec_would_override_is_refused(operator):
    written_out = parse_spec(load_preset("smoke")).model_dump(mode="json")
    with pytest.raises(InputError, match="come to the same spec"):
        sweeps.start_sweep(operator, "recipes", written_out, {"optimizer.recipe": ["mimo-v2.6", None]})


def test_names_are_short_and_hold_no_path_or_prompt():
    def names(grid):
        return name_variants(expand_grid(grid))

    assert names({"algorithm.recipe": ["dapo"], "sampling.group_size": [4, 8]}) == [
        "algorithm.recipe=dapo group_size=4",
        "algorithm.recipe=dapo group_size=8",
    ]
    assert names({"sources.0.weight": [1], "sources.1.weight": [0.5]}) == ["sources.0.weight=1 sources.1.weight=0.5"]
    assert names({"model.name": ["/srv/secret", "small"]}) == ["model.name=A", "model.name=B"]
    assert names({"a" * 70: [1, 2]}) == ["variant 1", "variant 2"]


def test_a_grid_and_seeds_are_read_from_text():
    assert parse_grid(["optimizer.lr=1e-5, 3e-5", "tools=[a,b],[]"]) == RATES | {"tools": [["a", "b"], []]}
    assert [parse_seeds(text) for text in ("3", "7,", "7, 8 9")] == [3, [7], [7, 8, 9]]
    with pytest.raises(InputError, match="neither a number of seeds"):
        parse_seeds("three")
    with pytest.raises(InputError, match="varied twice"):
        parse_grid(["steps=1", "steps=2"])
