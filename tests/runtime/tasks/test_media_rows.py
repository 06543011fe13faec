"""The images and audio of a dataset reach its tasks, in every usual layout, or the row is refused."""

import json
import shutil
import struct
import zlib
from base64 import b64encode
from io import BytesIO

import fsspec
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from rollhouse._worker.rewards import BadResult
from rollhouse._worker.rows import as_rows
from runtime.errors import InputError
from runtime.media.store import MediaStore
from runtime.rollout.objectives.dialogues import dialogue_of, prefixes_of
from runtime.spec.sources import Columns, DataSpec, EnvironmentSpec, Reading
from runtime.tasks import hub
from runtime.tasks.identity import identity_of
from runtime.tasks.mapping import read_tasks
from runtime.tasks.media.exporting import row_of
from runtime.tasks.sending import as_parcel
from runtime.tasks.store import load_tasks, write_dataset
from tests.support.media import picture, recording

A, B, C, SOUND = picture(1), picture(2, kind="JPEG"), picture(3), recording(1)
FILES = {"pictures/a.png": A, "pictures/b.jpg": B, "sound.wav": SOUND}


def base64_of(media):
    return b64encode(media.content).decode()


def user(*parts):
    return {"role": "user", "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]}


def texts_of(task):
    return [message["content"] for message in task.messages]


@pytest.fixture
def folder(tmp_path):
    for name, media in FILES.items():
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).write_bytes(media.content)
    return tmp_path / "set"


@pytest.fixture
def notes():
    return []


@pytest.fixture
def kept():
    return []


@pytest.fixture
def read(folder, notes, kept):
    """Writes rows beside the files, as Parquet if they have bytes, and reads their tasks."""

    def read(*rows, template=None, **columns):
        try:
            (path := folder / "t.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        except TypeError:
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path := folder / "t.parquet")
        return list(read_tasks(str(path), path.name, Columns(**columns), None, notes.append, template, kept.append))

    return read


@pytest.mark.parametrize(
    "cell",
    [
        A.content,
        {"bytes": A.content, "path": "elsewhere.png"},
        {"bytes": None, "path": "pictures/a.png"},
        {"bytes": base64_of(A), "path": None},
        {"image": "pictures/a.png", "max_pixels": 1000},
        "pictures/a.png",
        ".\\pictures\\a.png",
        A.data_url,
        base64_of(A),
    ],
    ids=lambda cell: repr(cell)[:30],
)
def test_every_form_of_a_cell_gives_the_same_task(read, kept, notes, cell):
    (task,) = read({"question": "How many?", "image": cell, "level": 3})
    assert (texts_of(task), task.media, kept, notes) == ([f"{A.mark}How many?"], [A.name], [A], [])
    assert task.extra == {"question": "How many?", "image": A.mark, "level": 3}


BOTH = ["pictures/a.png", "pictures/b.jpg"]
IMAGE = {"type": "image", "text": None}


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [{"role": "user", "content": "Is <image> like <image>?"}], "images": BOTH},
        {"prompt": "Is <image> like <image>?", "images": str(BOTH)},
        {"prompt": "Is <image> like <image>?", "images": BOTH, "image": BOTH[0]},
        {"prompt": [user("Is ", IMAGE, " like ", IMAGE, "?")], "images": BOTH},
        {"prompt": "Is <image 2> like <image 1>?", "images": BOTH[::-1]},
        {"prompt": "Is <image 3> like <image 1>?", "image_1": BOTH[1], "image_2": None, "image_3": BOTH[0]},
        {"prompt": "Is <|vision_start|><|image_pad|><|vision_end|> like <|image|>?", "images": BOTH},
        {"conversations": [{"from": "human", "value": "Is <image> like <image>?"}], "image": BOTH},
        {
            "messages": [
                user(
                    *("Is ", {"type": "image_url", "image_url": {"url": A.data_url, "detail": "low"}}),
                    *(" like ", {"type": "input_image", "image_url": B.data_url}, "?"),
                )
            ]
        },
        {
            "messages": json.dumps(
                [
                    user(
                        *("Is ", {"type": "image", "source": {"type": "base64", "data": base64_of(A)}}),
                        *(" like ", {"type": "image", "image": "pictures/b.jpg"}, "?"),
                    )
                ]
            )
        },
    ],
)
def test_items_go_where_the_prompt_says(read, notes, row):
    (task,) = read(row)
    assert (texts_of(task), set(task.media), notes) == ([f"Is {A.mark} like {B.mark}?"], {A.name, B.name}, [])
    assert base64_of(A) not in task.to_json()


def test_with_no_marker_items_go_before_the_first_user_message(read):
    turns = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    (task,) = read({"prompt": turns, "images": BOTH})
    assert texts_of(task) == ["system", f"{A.mark}{B.mark}user", "assistant", "user"]
    (task,) = read({"messages": [{"role": "user", "content": "What?", "images": [base64_of(A)]}]})
    assert texts_of(task) == [f"{A.mark}What?"]


def test_audio_takes_the_same_ways(read):
    samples = np.random.default_rng(1).uniform(-0.5, 0.5, 4800).tolist()
    spoken = {"type": "input_audio", "input_audio": {"data": base64_of(SOUND), "format": "wav"}}
    rows = [
        {"prompt": "<audio>Who?", "audios": ["sound.wav"]},
        {"prompt": "Who?", "audio": {"array": samples, "sampling_rate": 16_000, "path": "gone.wav"}},
        {"prompt": [user(spoken, "Who?")]},
    ]
    assert [texts_of(task) for task in read(*rows)] == [[f"{SOUND.mark}Who?"]] * 3


@pytest.mark.slow
def test_what_the_datasets_library_writes_is_read(tmp_path):
    import datasets

    features = {"question": datasets.Value("string"), "images": datasets.List(datasets.Image())}
    pictures = [Image.open(BytesIO(media.content)) for media in (A, C)]
    made = datasets.Dataset.from_dict({"question": ["Alike?"], "images": [pictures]}, datasets.Features(features))
    made = made.add_column("audio", [{"bytes": SOUND.content, "path": "a.wav"}])
    made = made.cast_column("audio", datasets.Audio(decode=False))
    made.save_to_disk(tmp_path / "saved")
    made.to_parquet(tmp_path / "t.parquet")
    for name in ("saved", "t.parquet"):
        (task,) = read_tasks(str(tmp_path / name), name, Columns(), keep=(kept := []).append)
        assert texts_of(task) == ["".join(media.mark for media in kept) + "Alike?"]
        assert [Image.open(BytesIO(media.content)).tobytes() for media in kept[:2]] == [p.tobytes() for p in pictures]
        assert kept[2] == SOUND


def test_a_function_may_give_pil_images_bytes_and_arrays(kept):
    made = [
        {"prompt": "a", "image": Image.open(BytesIO(A.content)).convert("CMYK"), "key": b"\0k"},
        {"prompt": "b", "image": B.content},
        {"prompt": "c", "audio": {"array": np.zeros(8000), "sampling_rate": 8000}},
    ]
    tasks = load_tasks(DataSpec(function="t.py:rows", held_out=0), made=as_rows(made), keep=kept.append).train
    assert [task.media for task in tasks] == [[media.name] for media in kept]
    assert ([media.kind for media in kept], kept[1]) == (["image", "image", "audio"], B)
    with pytest.raises(BadResult, match="in row 1, the image cannot be read"):
        as_rows([{"image": Image.open(BytesIO(A.content[:200]))}])
    assert tasks[0].extra["key"] == str(b"\0k")
    with pytest.raises(InputError, match=r"row 1: 'a\.png' in 'image' is a path, and a function's rows have no folder"):
        load_tasks(DataSpec(function="t.py:rows"), made=[{"prompt": "a", "image": "a.png"}])


@pytest.mark.parametrize(
    ("others", "shown", "noted"),
    [
        ({"image": "images/1.jpg", "decoded_image": {"bytes": A.content}}, [A], None),
        ({"figure": {"bytes": A.content}, "tests": b"\x80\x04pickled"}, [A], "'figure' is shown"),
        ({"file_name": "pictures/a.png"}, [A], "'file_name' is shown"),
        ({"image": A.data_url, "solution_image": B.data_url}, [A], "'solution_image' holds an image"),
        ({"solution_image": B.data_url}, [], "'solution_image' holds an image"),
        ({"file_name": "not/here.png"}, [], "'file_name' holds an image"),
        ({"image_url": "https://example.com/7"}, [], "'image_url' holds an image"),
        ({"left": A.data_url, "right": B.data_url}, [], "'left' holds an image"),
        ({"image": "docker://python:3.12"}, [], None),
    ],
)
def test_the_guess_shows_only_what_is_plainly_meant(read, notes, others, shown, noted):
    (task,) = read({"question": "Why?"} | others)
    assert task.media == [media.name for media in shown]
    assert noted in notes[0] if noted else not notes
    assert sum(task.extra[name] != value for name, value in others.items()) == len(shown)


def test_columns_can_be_named_and_may_start_late(read):
    row = {"question": "Why?", "left": A.data_url, "info": {"right": B.data_url, "n": 1}, "image": C.data_url}
    (task,) = read(row, media=["info.right", "Left"])
    assert (texts_of(task), task.extra["info"]) == ([f"{B.mark}{A.mark}Why?"], {"right": B.mark, "n": 1})
    tasks = read(*[{"prompt": "What is the <audio> tag?"}] * 150, {"prompt": "<image>In <audio>?", "image": BOTH[0]})
    assert (tasks[0].media, texts_of(tasks[-1])) == ([], [f"{A.mark}In <audio>?"])


def test_a_mark_in_a_rows_text_is_only_text(read):
    (task,) = read({"prompt": f"What is {C.mark}?", "image": BOTH[0]}, template="{{ prompt }}")
    assert task.media == [A.name]


def png_of_size(width, height):
    """Only the header tells the truth."""
    header = b"IHDR" + struct.pack(">II", width, height) + A.content[24:29]
    return A.content[:12] + header + struct.pack(">I", zlib.crc32(header)) + A.content[33:]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"image": "https://example.com/a.png"}, "'https://example.com/a.png' in 'image' is a URL, and Rollhouse fet"),
        ({"prompt": [user({"type": "image_url", "image_url": {"url": "http://example.com/7"}})]}, "is a URL"),
        ({"videos": ["a.mp4"]}, "is a video"),
        ({"video": BOTH}, "is a video"),
        ({"prompt": [user({"type": "video", "video": BOTH})]}, "is a video"),
        ({"image": "pictures/c.png"}, "'pictures/c.png' in 'image' is not in the dataset's folder"),
        ({"image": "a\0.png"}, "is not in the dataset's folder"),
        ({"image": "x" * 300 + ".png"}, "cannot be read|is not in the dataset's folder"),
        ({"image": b64encode(A.content[:200]).decode()}, "is damaged or cut short"),
        ({"image": b64encode(png_of_size(50_000, 50_000)).decode()}, "more pixels than the limit"),
        ({"image": str(A.content)}, "is bytes that were printed as text"),
        ({"image": A.mark}, "is only the mark of a stored item"),
        ({"audio": {"array": [3000, -200], "sampling_rate": 8000}}, "not a list of samples between -1 and 1"),
        ({"audio": {"array": [0.1], "sampling_rate": 0}}, "has the 'sampling_rate' 0"),
        ({"images": BOTH * 33}, "at most 64 images"),
        ({"prompt": "<image>", "images": BOTH}, "1 <image> marker for 2 images"),
        ({"prompt": "<image>", "images": []}, "1 <image> marker for 0 images"),
        ({"prompt": "<image 3>", "images": BOTH}, "has <image 3>, and the row has no image of that number"),
        ({"prompt": "<image 1>", "images": BOTH}, "no marker points to one of the row's images"),
        ({"prompt": [user("a"), user({"type": "image", "image": BOTH[0]}) | {"role": "assistant"}]}, "own turn"),
    ],
)
def test_a_row_that_cannot_be_shown_is_refused_with_its_place(read, row, problem):
    with pytest.raises(InputError, match=f"t.jsonl, line 2: .*({problem})"):
        read({"prompt": "Fine?", "images": BOTH}, {"prompt": "Why?"} | row)


def test_a_marker_for_a_column_of_urls_is_refused(read):
    with pytest.raises(
        InputError, match=r"stands for the column 'image_url'\. That is a URL, and Rollhouse fetches none"
    ):
        read({"prompt": "<image>", "image_url": "https://example.com/7"})


def test_a_file_over_the_limit_is_refused(read, folder):
    with (folder / "huge.png").open("wb") as file:
        file.truncate(33 * 2**20)
    with pytest.raises(InputError, match=r"'huge\.png' in 'image' is over the limit of 32 MiB"):
        read({"prompt": "Why?", "image": "huge.png"})


def test_with_no_media_columns_a_message_may_have_only_text(read):
    with pytest.raises(InputError, match=r"the part .*image_url.*, but data\.columns\.media is \[\]"):
        read({"prompt": [user({"type": "image_url", "image_url": A.data_url})]}, media=[])


def test_a_row_reaches_no_file_outside_its_folder(read, folder, tmp_path):
    (outside := tmp_path / "private.png").write_bytes(C.content)
    (folder / "link.png").symlink_to(outside)
    for path in ("../private.png", "pictures/../../private.png", str(outside), f"file://{outside}", "link.png"):
        with pytest.raises(InputError, match=r"is not in the dataset's folder|is a link that leads out"):
            read({"prompt": "Why?", "image": path})
    # The files of a linked data file are those beside its target.
    read({"prompt": "Why?", "image": "private.png"}, media=[])
    (tmp_path / "linked.jsonl").symlink_to(folder / "t.jsonl")
    with pytest.raises(InputError, match="is not in the dataset's folder"):
        list(read_tasks(str(tmp_path / "linked.jsonl"), "linked.jsonl", Columns()))


@pytest.mark.parametrize("named", ["set/t.txt", "set", "set.zip"])
def test_files_are_found_in_a_folder_and_a_zip_and_go_along_with_an_upload(folder, tmp_path, named):
    second = "b.jpg" if named.endswith(".zip") else f"file://{folder}/pictures/b.jpg"
    table = folder / ("t.txt" if named.endswith(".txt") else "pictures/metadata.csv")
    table.write_text(f"question,image\nOne?,pictures/a.png\nTwo?,{second}\n")
    shutil.make_archive(str(folder), "zip", tmp_path, "set")
    tasks = list(read_tasks(str(tmp_path / named), named, Columns()))
    assert [task.media for task in tasks] == [[A.name], [B.name]]
    with as_parcel(str(tmp_path / named), Reading(), print) as parcel:
        shutil.rmtree(folder)
        assert list(read_tasks(str(parcel.file), parcel.file.name, Columns())) == tasks


def test_files_are_found_in_a_bucket_and_in_a_repository_on_the_hub(folder, monkeypatch):
    (folder / "lists").mkdir()
    (folder / "lists/train.csv").write_text("question,image\nOne?,pictures/a.png\nTwo?,../pictures/b.jpg\n")
    files = [*FILES, "lists/train.csv"]
    monkeypatch.setattr(hub.Repository, "at", lambda url: hub.Repository("lab/set", "c0ffee", url[22:], files))
    monkeypatch.setattr(hub.Repository, "fetch", lambda _, name: folder / name)
    fsspec.filesystem("memory").pipe({f"/pictures-test/{name}": (folder / name).read_bytes() for name in files})
    for url in ("hf://datasets/lab/set", "hf://datasets/lab/set/lists/train.csv", "memory://pictures-test"):
        with as_parcel(url, Reading(), print) as parcel:
            for place in (url, str(parcel.file)):
                assert [task.media for task in read_tasks(place, "set", Columns())] == [[A.name], [B.name]]


def test_a_stored_task_is_read_again_beside_its_files(read, folder):
    (task,) = read({"prompt": "Is <image> so?", "image": BOTH[0], "answer": "no"})
    (folder / A.name).write_bytes(A.content)
    (again,) = read(json.loads(task.to_json()))
    assert (again.messages, again.media) == (task.messages, [A.name])


def test_an_upload_stops_at_a_file_that_is_missing(folder):
    (folder / "t.csv").write_text("question,image\nOne?,gone.png\n")
    refusal = pytest.raises(InputError, match=r"t\.csv, line 2: 'gone\.png' is not in")
    with refusal, as_parcel(str(folder / "t.csv"), Reading(), print):
        pass


MMMU = {"question": "Which is <image 1>?", "options": "['<image 2>', 'None']", "image_1": BOTH[0], "image_2": BOTH[1]}


@pytest.mark.parametrize(
    ("row", "template", "expected"),
    [
        ({"question": "Why?", "images": BOTH}, "Say: {{ question }}", "{a}{b}Say: Why?"),
        ({"question": "Why?", "images": BOTH}, "<image> or <image>: {{ prompt }}", "{a} or {b}: Why?"),
        ({"question": "Why?", "images": BOTH}, "{{ question }} {{ images }}", "Why? {a}{b}"),
        ({"question": "Why?", "images": BOTH}, "{{ question }} {{ images[1] }}", "{a}Why? {b}"),
        ({"question": "Why?", "image": BOTH[0]}, "{{ prompt }} {{ image }}", "Why? {a}"),
        ({"question": "Is <image> so?", "image": BOTH[0]}, "Say: {{ question }}", "Say: Is {a} so?"),
        ({"question": "Is <image> so?", "image": BOTH[0]}, "Say: {{ prompt }}", "Say: Is {a} so?"),
        ({"question": "<image 2>, <image 1>", "images": BOTH}, "Say: {{ question }}", "Say: {b}, {a}"),
        (MMMU, "{{ question }} {{ options | join(', ') }}", "Which is {a}? {b}, None"),
        (MMMU, "{{ question }}", "Which is {a}?"),
    ],
)
def test_a_template_keeps_the_images_of_a_file_and_of_an_upload(read, tmp_path, row, template, expected):
    write_dataset(str(tmp_path / "stored"), lambda: read(row), 0)
    uploaded = load_tasks(DataSpec(dataset="d", template=template), str(tmp_path / "stored")).train
    text = expected.format(a=A.mark, b=B.mark)
    for (task,) in (read(row, template=template), uploaded):
        assert texts_of(task) == [text]
        assert set(task.media) == {media.name for media in (A, B) if media.mark in text}


def test_a_template_needs_no_prompt_column_and_its_markers_must_pair_up(read):
    row = {"image": BOTH[0], "label": 3}
    assert texts_of(*read(row, template="Which digit?")) == [f"{A.mark}Which digit?"]
    with pytest.raises(InputError, match="line 1: the prompt has 2 <image> markers for 1 image"):
        read(row, template="<image> or <image>?")


def test_a_dialogue_to_imitate_keeps_each_image_in_its_turn(read):
    turns = [("human", "<image>\nOne?"), ("gpt", "A <image> tag."), ("human", "<image>\nTwo?"), ("gpt", "No.")]
    (task,) = read({"conversations": [{"from": who, "value": text} for who, text in turns], "images": BOTH})
    said = [turn["content"] for turn in dialogue_of(task)]
    assert said == [f"{A.mark}\nOne?", "A <image> tag.", f"{B.mark}\nTwo?", "No."]
    assert [prefix.media for prefix in prefixes_of(task)] == [[A.name], [A.name, B.name]]


@pytest.mark.parametrize("template", [None, "{{ question }} Be brief."])
def test_equal_text_with_different_images_makes_different_tasks(read, folder, template):
    read(*({"question": "How many?", "image": picture(seed % 10).data_url} for seed in range(20)))
    tasks = load_tasks(DataSpec(path=str(folder / "t.jsonl"), held_out=0.2, template=template))
    train, held_out = (
        {identity_of(task, EnvironmentSpec()) for task in part} for part in (tasks.train, tasks.held_out)
    )
    assert (len(train), len(held_out), len(tasks.held_out), train & held_out) == (8, 2, 4, set())


def test_a_row_that_is_written_out_reads_as_the_same_task(read, kept, tmp_path):
    store = MediaStore(str(tmp_path / "media"))
    tasks = read(
        {"prompt": "<image><image>", "images": BOTH}, {"prompt": [user({"type": "audio", "path": "sound.wav"})]}
    )
    for media in kept:
        store.put(media)
    assert read(*(row_of(task, store) for task in tasks)) == tasks
