import csv
import json
from random import Random

import pyarrow
import pyarrow.parquet
import pytest

from runtime.errors import InputError
from runtime.spec.sources import Columns, DataSpec
from runtime.tasks.mapping import read_tasks
from runtime.tasks.store import load_tasks
from runtime.tasks.task import Task, held_out_mask

ROWS = [
    {"id": "a", "question": 'Say "hi", Zoë;\nthen 1+1', "answer": "2", "level": "easy"},
    {"id": "b", "question": " 007 ", "answer": "007", "level": "hard"},
]
TASKS = [Task(r["id"], [{"role": "user", "content": r["question"]}], r["answer"], [], r) for r in ROWS]


def write(path, rows, encoding="utf-8", **dialect):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
        return path
    with path.open("w", encoding=encoding, newline="") as file:
        if path.suffix == ".json":
            json.dump(rows, file, ensure_ascii=False)
        elif path.suffix == ".jsonl":
            file.writelines(json.dumps(row, ensure_ascii=False) + "\r\n\r\n" for row in rows)
        else:
            writer = csv.DictWriter(file, list(rows[0]), **dialect)
            writer.writeheader()
            writer.writerows(rows)
    return path


def read(path, **columns):
    return list(read_tasks(str(path), path.name, Columns(**columns)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "t.csv", "t.parquet"])
def test_every_format_gives_the_same_tasks_with_text_as_written(tmp_path, name, encoding):
    assert read(write(tmp_path / name, ROWS, encoding)) == TASKS


@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_other_delimiters(tmp_path, delimiter):
    assert read(write(tmp_path / "t.csv", ROWS, delimiter=delimiter)) == TASKS


def test_a_space_typed_after_each_comma_is_not_part_of_the_value(tmp_path):
    (tmp_path / "t.csv").write_text('answer, question\n7, "3, 4"\n')
    assert read(tmp_path / "t.csv")[0].messages[0]["content"] == "3, 4"


def test_json_lines_in_a_file_named_json(tmp_path):
    assert read(write(tmp_path / "t.jsonl", ROWS).rename(tmp_path / "t.json")) == TASKS


def test_columns_are_joined_in_the_order_given_whatever_their_case(tmp_path):
    path = write(tmp_path / "t.json", [{"Story": "Once.", "Ask It": "Why?", "Result": 5.0}])
    (task,) = read(path, prompt=["ask_it", "story"], answer="result")
    assert (task.id, task.messages[0]["content"], task.answer) == ("1", "Why?\nOnce.", 5.0)


def test_a_context_column_is_not_left_out_of_the_guess(tmp_path):
    (task,) = read(write(tmp_path / "t.json", [{"Body": "Once.", "Question": "Why?", "Answer": 1}]))
    assert task.messages[0]["content"] == "Once.\nWhy?"


def test_messages_nested_answers_and_tools(tmp_path):
    dialogue = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "1+1"}]
    row = {"prompt": dialogue, "reward_model": {"ground_truth": "2"}, "tools": [{"name": "calc"}]}
    (task,) = read(write(tmp_path / "t.parquet", [row]))
    assert (task.messages, task.answer, task.tools) == (dialogue, "2", [{"name": "calc"}])
    (task,) = read(write(tmp_path / "t.jsonl", [{"messages": [*dialogue, {"role": "assistant", "content": "2"}]}]))
    assert (task.messages, task.answer) == (dialogue, "2")


def test_repeated_ids_are_made_distinct(tmp_path):
    assert [task.id for task in read(write(tmp_path / "t.csv", [ROWS[0]] * 2))] == ["a", "a#2"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", b'{"prompt": "a"}\n\n{"prompt": oops}\n', "t.jsonl, line 3: not valid JSON"),
        ("t.jsonl", b'{"prompt": "a"}\n[1]\n', "line 2: expected an object"),
        ("t.jsonl", b'{"prompt": "a", "answer": 1}\n{"prompt": "b"}\n', "line 2: 'answer' is empty"),
        ("t.jsonl", b'{"prompt": "a"}\n{"prompt": " "}\n', r"line 2: the prompt \(prompt\) is empty"),
        ("t.jsonl", b'{"prompt": [{"role": "wizard", "content": "a"}]}', "line 1: a message needs"),
        ("t.json", b'[{"prompt": "a"},\n{"prompt"', "line 2: not valid JSON"),
        ("t.csv", b'prompt,answer\n"a\nb",1\nc,2,3\n', "line 4: 3 values under a header of 2"),
        ("t.csv", b'prompt,answer\na,1\n"never closed,2\nb,3\n', "line 3: .*double quotes"),
        ("t.csv", b"prompt,prompt\na,b\n", "two columns are named 'prompt'"),
        ("t.csv", b"prompt,answer\n", "has no rows"),
        ("t.csv", b"left,right\na,b\n", "choose the prompt from: left, right"),
        ("t.parquet", b"not parquet", "not a readable Parquet file"),
        ("t.docx", b"", "Cannot tell the format"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_a_mistyped_column_points_to_the_right_one(tmp_path):
    with pytest.raises(InputError, match=r"no column 'qestion'\. Did you mean 'question'"):
        read(write(tmp_path / "t.csv", ROWS), prompt=["qestion"])


def held_out_prompts(prompts, share):
    tasks = [Task("", [{"role": "user", "content": prompt}]) for prompt in prompts]
    mask = held_out_mask([task.fingerprint for task in tasks], share)
    return sorted(prompt for prompt, is_held_out in zip(prompts, mask, strict=True) if is_held_out)


def test_the_split_is_exact_ignores_order_and_keeps_copies_together():
    prompts = [f"prompt {number}" for number in range(50)]
    held = held_out_prompts(prompts, 0.14)
    assert len(held) == 7
    assert held_out_prompts(Random(0).sample(prompts, 50), 0.14) == held
    assert held_out_prompts(prompts * 2, 0.14) == sorted(held * 2)


def test_the_split_leaves_something_to_train_on():
    assert (held_out_prompts(["a"], 0.9), held_out_prompts(["a", "b"], 0)) == ([], [])


@pytest.mark.parametrize(("sizes", "held"), [([2] * 20, 4), ([30, *[1] * 10], 4), ([25, 15], 15), ([40], 0)])
def test_rows_of_one_split_group_stay_together(tmp_path, sizes, held):
    rows = [{"prompt": f"{g} {n}", "split_group": g} for g, size in enumerate(sizes) for n in range(size)]
    tasks = load_tasks(DataSpec(path=str(write(tmp_path / "a.jsonl", rows)), held_out=0.1))
    trained, evaluated = ({task.extra["split_group"] for task in side} for side in (tasks.train, tasks.held_out))
    assert (len(tasks.held_out), trained & evaluated) == (held, set())


def test_the_quickstarts_held_out_tasks_are_not_among_its_training_tasks():
    tasks = load_tasks(DataSpec(builtin="word-problems"))
    assert len(tasks.held_out) > 200
    assert not {task.fingerprint for task in tasks.train} & {task.fingerprint for task in tasks.held_out}
