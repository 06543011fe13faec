"""The list, the search and the token view read only what they show."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from apps.trajectories import services
from frontend.pages.runs import group
from runtime.rollout.archive import RECORD, StepArchive
from runtime.rollout.skimming import PER_TOKEN, skim, skim_turns
from runtime.trajectory import Call
from tests.frontend.test_group_list import rows_in
from tests.frontend.test_mount import open_page
from tests.released.commands import FIXTURES
from tests.support.long_rollouts import long_rollout, store_step

with_and_without_index = pytest.mark.parametrize("is_indexed", [True, False], ids=["indexed", "first release"])


@pytest.fixture
def page(client, operator, run):
    client.force_login(operator)
    return lambda address: open_page(client, f"/runs/{run.pk}/{address}")


def rows_found(run, text, before=None):
    found, before = services.search(run, services.Filters(text=text, before=before))
    return [(stored.step.number, stored.row) for stored in found], before


def assert_skim_loses_nothing(line):
    values, token_lists = skim(line)
    for context, lists_of_turns in zip(values["sequence"]["contexts"], token_lists, strict=True):
        for turn, lists in zip(context["segments"], lists_of_turns, strict=True):
            assert [turn[name] for name in PER_TOKEN] == [[], [], []]
            turn |= {name: lists.read(name, 0, lists.count(name)) for name in PER_TOKEN}
    assert values == json.loads(line)


def assert_turns_are_skimmed(line):
    segments = RECORD.validate_python(json.loads(line)).sequence.segments
    assert list(skim_turns(line)) == [(turn.text, turn.sampled) for turn in segments]


def test_the_first_releases_rollouts_are_skimmed_whole():
    with tarfile.open(FIXTURES / "train-out.tar.xz") as archive:
        files = [archive.extractfile(file).read() for file in archive if file.name.endswith("trajectories.jsonl")]
    lines = b"".join(files).splitlines()
    assert lines
    for line in lines:
        assert_skim_loses_nothing(line)
        assert_turns_are_skimmed(line)
        assert_skim_loses_nothing(json.dumps(json.loads(line), separators=(",", ":")).encode())


def test_no_text_or_argument_is_taken_for_a_list_of_tokens(run):
    sequence = long_rollout(0, 10, 1)
    calls = [Call("f", {"text": "a", "tokens": [1, 2], "logprobs": ["a"], "token_ends": [[1]]})]
    sequence.contexts[0].segments[1] = replace(sequence.segments[1], text='"tokens": [1], "sampled": ', calls=calls)
    store_step(run, 1, [sequence])
    line = Path(run.archive.trajectories_url(1)).read_bytes()
    assert_skim_loses_nothing(line)
    assert_turns_are_skimmed(line)


@with_and_without_index
def test_the_list_and_the_search_parse_no_token(run, page, is_indexed):
    sequences = [long_rollout(row, 40, 2) for row in range(3)]
    store_step(run, 1, sequences, is_indexed)
    file = Path(run.archive.trajectories_url(1))
    if is_indexed:
        file.unlink()
    else:
        file.write_bytes(file.read_bytes().replace(b"[1, 2, 3]", b"[broken!]"))
    ((row, rollouts),) = rows_in(page("trajectories"))
    assert "Mend it." in row
    assert rollouts[2]["text"].startswith(sequences[2].segments[1].text[:50])
    assert rows_found(run, "STRASSE 1.") == ([(1, 1)], None)
    assert rows_found(run, "sampled") == ([], None)


@with_and_without_index
def test_a_search_that_has_read_enough_goes_on_in_the_next_request(run, monkeypatch, is_indexed):
    for step in (1, 2):
        store_step(run, step, [long_rollout(row, 40, 2) for row in range(2)], is_indexed)
    monkeypatch.setattr(services, "MOST_CHARACTERS_READ", 200)
    found, before = rows_found(run, "mend")
    assert (found, rows_found(run, "mend", before)) == ([(2, 0), (2, 1)], ([(1, 0), (1, 1)], None))


def test_the_token_view_shows_one_page_and_reads_only_the_rollouts_that_it_draws(run, page, monkeypatch):
    sequences = [long_rollout(row, 1200, 3) for row in range(3)]
    store_step(run, 1, sequences)
    monkeypatch.setattr(group, "MOST_TURNS", 5)
    offsets = []
    outline = StepArchive.outline
    monkeypatch.setattr(StepArchive, "outline", lambda *given: offsets.append(given[2]) or outline(*given))
    tokens = [token for turn in sequences[0].segments if turn.sampled for token in turn.tokens]

    def table(number):
        rows = []

        def collect(node):
            if node.get("type") == "Tr" and len(cells := node["props"]["children"]) == 4 and cells[0]["type"] == "Td":
                rows.append([cell["props"]["children"] for cell in cells])
            return node

        json.loads(page(f"steps/1/groups/0?tokens={number}"), object_hook=collect)
        return rows

    rows = [row for number in (1, 2, 99) for row in table(number)]
    assert [row[1] for row in rows] == tokens
    texts = [
        turn.text[turn.offset_of(n) : end] for turn in sequences[0].segments for n, end in enumerate(turn.token_ends)
    ]
    assert [row[0]["props"]["children"] for row in rows] == list(map(repr, texts))
    assert [row[3] for row in rows[-2:]] == ["0.25", "-0.75"]
    assert (table("x"), set(offsets)) == (rows[:500], {0})
