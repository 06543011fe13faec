"""Finds a dataset's columns by their names."""

from collections.abc import Collection, Iterable, Sequence

from runtime.errors import InputError, suggest
from runtime.spec.sources import Columns

# The columns that are added to a row of a well-known layout, such as MBPP's. See `published/`.
MADE_PROMPT = "layout_prompt"
MADE_REPLY = "layout_reply"
# Usual column names, the likeliest first.
PROMPT_NAMES = (
    *("messages", MADE_PROMPT, "prompt", "question", "problem", "instruction", "query", "input"),
    *("problem_statement", "conversations", "conversation"),
)
# Columns that hold a whole exchange, with the model's last reply.
DIALOGUE_NAMES = ("messages", "conversations", "conversation", "dialogue", "dialog", "chat", "chosen")
CONTEXT_NAMES = ("context", "passage", "body")
# An example of a reply, which a row may lack if its grader needs no answer.
REPLY_NAMES = ("completion", "response", "chosen", MADE_REPLY)
ANSWER_NAMES = (
    *("answer", "reward_model.ground_truth", "ground_truth", "solution", "target", "label", "output"),
    *("final_answer", "expected_answer", *REPLY_NAMES),
)
ID_NAMES = ("id", "task_id", "instance_id", "uid")
# In the MiMo-V2.6-RL-oss files: a key of `extra_info` that marks the layout, and the field that names a task in it.
ID_BY_MARK = {"instance_json": "instance_id", "nvoice_want": "src_id"}


def guess_columns(available: list[str]) -> Columns:
    """Guesses the prompt, answer and id columns from their usual names."""
    prompt = first_of(PROMPT_NAMES, available)
    context = first_of(CONTEXT_NAMES, available) if prompt == first_of(["question"], available) else None
    operand = first_of(["input"], available) if prompt == first_of(["instruction"], available) else None
    answer = first_of(ANSWER_NAMES, available)
    if prompt is None and answer and plain(answer) == "chosen":  # Preference pairs, each a whole dialogue.
        prompt, answer = answer, None
    return Columns(
        prompt=[column for column in (context, prompt, operand) if column] if prompt else [],
        answer=answer,
        id=released_id(available) or first_of(ID_NAMES, available),
    )


def complete_columns(given: Columns, available: list[str], file_name: str, in_template: Sequence[str] = ()) -> Columns:
    """Spells the given columns as the file does, and guesses the rest.

    `in_template` are the columns that a template uses. They stand for the prompt if no column has a usual name.
    """

    def find(column: str) -> str:
        if found := first_of([column], available):
            return found
        raise InputError(f"{file_name} has no column '{column}'. {suggest(column, available):.1000}")

    guess = guess_columns(available)
    if not given.prompt and not guess.prompt and not in_template:
        raise InputError(
            f"Cannot tell which column of {file_name} is the prompt. Its first row must name the columns; "
            f"choose the prompt from: {', '.join(available):.1000}."
        )
    prompt = [find(column) for column in given.prompt] or guess.prompt
    return Columns(
        prompt=prompt or sorted(in_template),
        answer=find(given.answer) if given.answer else None if guess.answer in prompt else guess.answer,
        id=find(given.id) if given.id else guess.id,
        media=None if given.media is None else [find(column) for column in given.media],
    )


def header_score(cells: Iterable[str], given: Columns) -> int:
    """Counts how many of a task's prompt, answer and id these cells name. Without a prompt, none counts."""
    names = {plain(cell) for cell in cells if len(cell) < 200}
    parts = [(*given.prompt, *PROMPT_NAMES), (given.answer, *ANSWER_NAMES), (given.id, *ID_NAMES)]
    found = [any(plain(name) in names for name in part if name) for part in parts]
    return sum(found) if found[0] else 0


def released_id(available: Collection[str]) -> str | None:
    """Returns the id column of a MiMo-V2.6-RL-oss file, or None for any other dataset."""
    ids = (name for mark, name in ID_BY_MARK.items() if f"extra_info.{mark}" in available and name in available)
    return next(ids, None)


def first_of(wanted: Iterable[str], available: list[str]) -> str | None:
    """Returns the first wanted name that is available, spelt as it is there, or None. Names are compared by `plain`."""
    spelt = {plain(column): column for column in reversed(available)}
    for name in wanted:
        if found := name if name in available else spelt.get(plain(name)):
            return found
    return None


def plain(name: str) -> str:
    """Returns a name in lower case, with underscores for its spaces and hyphens."""
    return "_".join(name.casefold().replace("-", " ").split())
