"""The objective for plain documents: their windows, their loss, and their mix with demonstrations."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM

from runtime.errors import InputError
from runtime.launch.preflight import load_sources
from runtime.models.tokenizer import load_tokenizer
from runtime.rollout.objectives.documents import DocumentFormat
from runtime.tasks.task import Task
from tests.support.helpers import smoke_spec
from tests.support.rig import Rig
from tests.support.scripted import END, TOKENIZER

TEXTS = ["The tide turned at noon.", "def twice(n):\n    return 2 * n\n"]


def document(text):
    return Task("d", [{"role": "user", "content": text}])


def source(folder, texts=TEXTS, **more):
    (folder / "corpus").mkdir()
    for number, text in enumerate(texts):
        (folder / f"corpus/{number}.txt").write_text(text)
    return {"name": "text", "data": {"path": str(folder / "corpus")}, "objective": {"kind": "documents"}, **more}


@pytest.mark.parametrize("length", [1, 14, 15, 16, 17, 30, 31, 100])
def test_windows_fit_and_predict_each_token_once(length):
    text, documents = "0123456789"[::-1] * 10, DocumentFormat(TOKENIZER, max_context=16)
    windows = [documents.sequence_of(task) for task in documents.windows_of(document(text[:length]))]
    learnt = [token for window in windows for part in window.segments if part.sampled for token in part.tokens]
    assert learnt == [*TOKENIZER.encode(text[:length]), END][1:]
    assert max(len(window.contexts[0].tokens) for window in windows) <= 16


def test_a_control_token_that_a_document_quotes_stays_text():
    assert DocumentFormat(TOKENIZER, 64).tokens_of(document(f"a{TOKENIZER.eos_token}b")).count(END) == 1


@pytest.mark.parametrize(
    ("source_changes", "problem"),
    [({"environment": {"kind": "answer"}}, "not graded"), ({"data": {"builtin": "tiny-sums"}}, "not plain text")],
)
async def test_what_is_no_document_is_refused(tmp_path, source_changes, problem):
    with pytest.raises(InputError, match=problem):
        await load_sources(smoke_spec({"sources": [source(tmp_path, **source_changes)]}), {})


@pytest.mark.slow
async def test_the_loss_is_that_of_transformers(tmp_path, tiny_moe):
    await (rig := Rig(tmp_path, tiny_moe)).attempt({"sources": [source(tmp_path)], "steps": 1})

    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_moe), load_tokenizer(tiny_moe)
    batch = tokenizer([text + tokenizer.eos_token for text in TEXTS], padding=True, padding_side="right")
    tokens, mask = torch.tensor(batch.input_ids), torch.tensor(batch.attention_mask)
    theirs = model(tokens, attention_mask=mask, labels=tokens.masked_fill(mask == 0, -100)).loss.item()
    assert rig.series("documents/loss") == [(1, pytest.approx(theirs, abs=1e-5))]


@pytest.mark.slow
async def test_documents_mix_with_demonstrations_under_muown_and_mxfp4(tmp_path, tiny_moe):
    (tmp_path / "sums.jsonl").write_text(json.dumps({"prompt": "1+1", "answer": "two"}))
    data = {"path": str(tmp_path / "sums.jsonl"), "held_out": 0}
    shown = {"name": "shown", "data": data, "environment": {"kind": "none"}, "objective": {"kind": "sft"}}
    recipe = {"optimizer.kind": "muown", "optimizer.lr": 3e-3, "model.expert_precision": "mxfp4"}
    sources = [source(tmp_path, [TEXTS[0] * 10]), shown]

    await (rig := Rig(tmp_path, tiny_moe)).attempt(
        {"sources": sources, "steps": 8, "sampling.max_context": 64, **recipe}
    )

    for tag in ("documents/loss", "sft/loss"):
        losses = [value for _, value in rig.series(tag)]
        assert (len(losses), losses[-1] < 0.8 * losses[0]) == (8, True)
