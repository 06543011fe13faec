"""What a row holds reaches its task unchanged, or the user is told."""

import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from runtime.errors import InputError
from runtime.rollout.objectives.dialogues import dialogue_of
from runtime.spec.base import validate
from runtime.spec.sources import Columns, DataSpec, EnvironmentSpec, Reading
from runtime.tasks.mapping import read_tasks
from runtime.tasks.store import load_tasks, write_dataset

USER = {"role": "user", "content": "4 times 3?"}


def assistant(content, **others):
    return {"role": "assistant", "content": content, **others}


@pytest.fixture
def notes():
    return []


@pytest.fixture
def read(tmp_path, notes):
    def read(rows, name="t.jsonl", media=None, **reading):
        path = tmp_path / name
        if name.endswith(".parquet"):
            table = pyarrow.Table.from_pylist(rows) if isinstance(rows, list) else rows
            pyarrow.parquet.write_table(table, path)
        elif name.endswith(".xlsx"):
            book = openpyxl.Workbook()
            for cells in [rows[0].keys(), *(row.values() for row in rows)]:
                book.active.append([None, *cells])
            book.save(path)
        else:
            path.write_text(rows if isinstance(rows, str) else "".join(f"{json.dumps(row)}\n" for row in rows))
        return list(read_tasks(str(path), name, Columns(media=media), Reading(**reading), notes.append))

    return read


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [USER, assistant("Let me see.\n")], "answer": "12"},
        {"prompt": [USER, assistant("<think>\n")]},
        {"messages": [USER, assistant("<think>Step by step")], "answer": "12"},
        {"messages": [USER, assistant("Well", prefix=True)], "answer": "12"},
    ],
)
def test_the_start_of_a_turn_is_a_prefill_that_survives_storage(read, tmp_path, row):
    (task,) = read([row])
    started = (row.get("prompt") or row["messages"])[-1]["content"]
    assert (task.messages, task.prefill, task.answer) == ([USER], started, row.get("answer"))
    write_dataset(str(tmp_path / "stored"), lambda: [task], 0)
    assert load_tasks(DataSpec(dataset="d"), str(tmp_path / "stored")).train == [task]


def test_a_finished_dialogue_beside_an_answer_is_not_shown_to_the_model(read, notes):
    (task,) = read([{"messages": [USER, assistant("4 times 3 is 12.")], "answer": "12"}])
    assert (task.messages, task.prefill) == ([USER], "")
    assert dialogue_of(task) == [USER, assistant("12")]
    assert "assistant's last message in 'messages'" in notes[0]


@pytest.mark.parametrize("key", ["reasoning_content", "thinking"])
def test_reasoning_stays_with_its_message(read, key):
    turns = [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b", key: "Hm."}]
    (task,) = read([{"conversations": turns * 2}])
    assert task.messages[1] == task.columns["messages"][-1] == assistant("b", **{key: "Hm."})


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("images", [{"bytes": None, "path": "a.png"}]),
        ("figure", {"bytes": b"\x89PNG", "path": None}),
        ("image", "pictures/a.jpg"),
        ("image_url", "https://example.com/7"),
        ("audio", {"array": [0.5], "sampling_rate": 16000}),
        ("videos", [{"type": "video", "video": "a.mp4"}]),
        ("scan", "data:image/png;base64,AAAA"),
    ],
)
def test_media_that_is_not_shown_is_named_and_a_prompt_that_points_to_it_is_refused(read, notes, column, value):
    read([{"prompt": "a", column: None}] * 150 + [{"prompt": "How many?", column: value}] * 2, "t.parquet", media=[])
    (note,) = notes
    assert f"'{column}' holds an image, audio or video, first on row 151" in note
    with pytest.raises(InputError, match=f"row 1: the prompt has <image>, which stands for the column '{column}'"):
        read([{"prompt": "<image>How many?", column: value}], "t.parquet", media=[])


def test_a_run_on_an_uploaded_dataset_is_told_again(read, tmp_path):
    tasks, told = read([{"prompt": "How many?", "image": "a.png"}], media=[]), []
    write_dataset(str(tmp_path / "stored"), lambda: tasks, 0)
    load_tasks(DataSpec(dataset="shapes"), str(tmp_path / "stored"), note=told.append)
    assert "shapes: The column 'image' holds an image" in told[0]


@pytest.mark.parametrize(
    ("others", "named"),
    [
        ({"system": "Be brief."}, "'system'"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "model.chat_template_kwargs"),
        ({"choices": ["Paris", "Rome"]}, "data.template"),
        ({"question": "<image>Where?"}, "has <image>"),
        ({"image": "swebench/sweb.eval:latest", "docker_image": "python:3.12", "images": []}, None),
        ({"system_prompt": "Be brief.", "choices": ["here", "there"], "num_images": 0}, None),
    ],
)
def test_what_the_model_is_not_given_is_named(read, notes, others, named):
    read([{"question": "Is it here or there?"} | others])
    assert [named in note for note in notes] == ([True] if named else [])


def call_row(name, arguments, **info):
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in arguments}}
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {
        "messages": [USER, assistant("", tool_calls=[call]), {"role": "tool", "content": "ok"}],
        "tools": [{"type": "function", "function": {"name": name, "parameters": schema}}],
        "reward_model": {"ground_truth": arguments},
        "extra_info": {"note": None, "list": [1, None]},
        "info": info,
    }


def test_parquet_gives_the_same_tasks_as_jsonl(read):
    rows = [call_row("weather", {"city": "Oslo"}, a=0), call_row("add", {"x": 0, "y": [{"z": False}]}, b="")]
    assert read(rows, "t.parquet") == read(rows)


def test_maps_and_json_in_parquet_are_objects(read):
    pairs = pyarrow.map_(pyarrow.string(), pyarrow.struct({"a": pyarrow.int8(), "b": pyarrow.int8()}))
    columns = {
        "prompt": ["p"],
        "maps": pyarrow.array([[[("k", {"a": 1})]]], pyarrow.list_(pairs)),
        "answer": pyarrow.array(['{"a": null}'], pyarrow.json_()),
    }
    (task,) = read(pyarrow.table(columns), "t.parquet")
    assert (task.columns["maps"], task.answer) == ([{"k": {"a": 1}}], {"a": None})


def answers(values):
    return [{"prompt": "p", "answer": value} for value in values]


@pytest.mark.parametrize("others", [["3,5"], [3.5], [7], ["7"] * 150 + ["3,5"]])
def test_an_ambiguous_answer_in_a_workbook_names_its_cell_until_a_mark_is_chosen(read, others):
    rows = answers(["1.200", *others])
    with pytest.raises(InputError, match=r"cell C2\): the answer '1.200' may mean 1.200 or 1200. Set 'decimal'"):
        read(rows, "t.xlsx")
    assert read(rows, "t.xlsx", decimal=",")[0].answer == "1200"
    assert read(rows, "t.xlsx", decimal=".")[0].answer == "1.200"


def test_other_answers_can_show_that_a_point_is_decimal(read, notes):
    assert [task.answer for task in read(answers(["1.200", "0.5", 7]), "t.xlsx")] == ["1.200", "0.5", 7]
    assert not notes


def test_decimal_commas_that_come_late_in_a_csv_file_still_count(read):
    with pytest.raises(InputError, match=r"line 2: the answer '1\.200' may mean"):
        read("prompt;answer\np;1.200\n" + "p;7\n" * 150 + "p;3,5\n", "t.csv")


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_other_formats_note_the_doubt_and_take_the_same_setting(read, notes, name):
    rows = answers(["1.200 €", "3,5 %"])
    assert [task.answer for task in read(rows, name)] == ["1.200 €", "3,5 %"]
    assert "may mean 1.200 or 1200" in notes[0]
    assert [task.answer for task in read(rows, name, decimal=",")] == ["1200 €", "3.5 %"]


@pytest.mark.parametrize("key", ["judge", "rubric", "rubric_column"])
def test_a_judges_settings_are_not_ignored_under_another_kind(key):
    validate(EnvironmentSpec, {"kind": "judge", key: "a"})
    with pytest.raises(InputError, match=f"'{key}' is only for 'kind: judge'"):
        validate(EnvironmentSpec, {key: "a"})


def test_a_domains_option_in_the_wrong_place_points_to_options():
    with pytest.raises(InputError, match=r"key 'test_timeout'.* goes under 'options'"):
        validate(EnvironmentSpec, {"kind": "code", "test_timeout": 5})
