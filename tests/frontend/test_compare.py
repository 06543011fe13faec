"""The Compare page: which board it draws, and the settings that differ."""

from apps.runs.services.creation import start_run
from frontend.pages.runs.differing_settings import find_differing
from runtime.spec import apply_overrides, load_preset, parse_spec
from tests.support.pages import Page
from tests.support.sweeps import sweep_with

SMOKE = load_preset("smoke")


def differing(*overrides):
    specs = [parse_spec(apply_overrides(SMOKE, one)).model_dump(mode="json") for one in overrides]
    return {".".join(row.path): row.texts for row in find_differing(specs)}


def test_a_block_that_only_one_run_has_is_one_row_and_not_one_for_each_of_its_settings():
    sums = SMOKE["sources"][0]
    more = [sums | {"name": f"extra-{number}"} for number in range(4)]
    assert differing({}, {"sources": [*more, sums | {"weight": 2}], "penalties": [], "optimizer.lr": 0.1}) == {
        "sources.sums.weight": ["1.0", "2.0"],
        **{f"sources.extra-{number}": ["absent", "present"] for number in range(4)},
        "penalties.tool_call_error": ["present", "absent"],
        "optimizer.lr": ["5e-05", "0.1"],
    }


def test_lone_sources_are_compared_whatever_their_names_and_a_third_run_hides_nothing():
    assert differing({}, {"sources.0.name": "other"}) == {"sources.0.name": ["sums", "other"]}
    found = differing({}, {"penalties.0.mode": "active"}, {"penalties": []})
    assert found["penalties.tool_call_error.mode"] == ["monitor", "active", "–"]


def test_the_settings_of_unlike_runs_are_grouped_by_section(operator, run):
    changes = {"steps": 5, "optimizer.lr": 0.1, "sampling.group_size": 4, "sampling.prompts_per_step": 2}
    other = start_run(operator, "other", apply_overrides(SMOKE, changes))
    assert "1 in General, 2 in Sampling, 1 in Optimizer" in Page(operator, f"/compare?runs={run.pk},{other.pk}").text


def test_a_sweep_or_many_runs_are_drawn_as_variants_with_a_column_for_each(operator, run):
    sweep = sweep_with(operator, [[1]] * 5, [[2]] * 5)
    ids = [str(one.pk) for one in sweep.runs.order_by("id")]
    text = Page(operator, f"/compare?sweep={sweep.pk}").text
    assert all(
        words in text for words in ('"variants"', "10 runs of 2 variants", "1 in Optimizer · as launched", "lr=0.2")
    )
    assert '"variants"' in Page(operator, f"/compare?runs={run.pk},{','.join(ids)}").text
    assert '"board"' in Page(operator, f"/compare?runs={','.join(ids[:4])}&by=run").text
    assert f"/sweeps/{sweep.pk}" in Page(operator, "/compare").text
    share = Page(operator, f"/runs/{ids[0]}/share?with={','.join(ids)}")
    assert "10 runs of the sweep rates · 14 of 14 panels" in share.click("save-share")
