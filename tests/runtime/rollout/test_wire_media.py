"""Images and audio in the three protocols, sent by the official clients through the gateway's server."""

from dataclasses import replace

import openai
import pytest

from runtime.media.item import Media
from runtime.rollout.wire import media as wire_media
from tests.support.endpoint import endpoint
from tests.support.scripted import assert_tokens_are_exact, call, sandboxed_loop
from tests.support.seeing import sample_about, seeing, square, tone

A, B, C = map(square, (1, 2, 3))
LOOK = {"name": "look", "description": "Looks."}
NO_ARGUMENTS = {"type": "object", "properties": {}}
SCRIPT = (call("look"), call("look"), "Red.")


def base64_of(item):
    return item.data_url.partition(",")[2]


def text(words, kind="text"):
    return {"type": kind, "text": words}


def image_url(url):
    return {"type": "image_url", "image_url": {"url": url}}


def ask(tenant, *contents, role="user"):
    """The contents are the user's and the model's in turn."""
    messages = [{"role": "assistant" if n % 2 else role, "content": one} for n, one in enumerate(contents)]
    return tenant.openai.chat.completions.create(model="policy", messages=messages)


def shown(tenant):
    (context,) = tenant.gateway.contexts
    return [segment.text for segment in context.segments if not segment.sampled]


async def with_chat(tenant):
    messages = [{"role": "user", "content": [image_url(A.data_url), text("What?")]}]
    tools = [{"type": "function", "function": LOOK | {"parameters": NO_ARGUMENTS}}]
    for item in (B, C, None):
        reply = await tenant.openai.chat.completions.create(model="policy", messages=messages, tools=tools)
        messages.append(reply.choices[0].message)
        for one in reply.choices[0].message.tool_calls or []:
            messages.append(
                {"role": "tool", "tool_call_id": one.id, "content": [text("Now"), image_url(item.data_url)]}
            )


async def with_responses(tenant):
    def image(item):
        return {"type": "input_image", "image_url": item.data_url, "detail": "auto"}

    items = [{"role": "user", "content": [image(A), text("What?", "input_text")]}]
    tools = [LOOK | {"type": "function", "parameters": NO_ARGUMENTS}]
    for item in (B, C, None):
        reply = await tenant.openai.responses.create(model="policy", input=items, tools=tools)
        items += reply.output
        if item:
            output = [text("Now", "input_text"), image(item)]
            items.append({"type": "function_call_output", "call_id": reply.output[0].call_id, "output": output})


async def with_messages(tenant):
    def image(item):
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": base64_of(item)}}

    request = {"model": "policy", "tools": [LOOK | {"input_schema": NO_ARGUMENTS}]}
    messages = [{"role": "user", "content": [image(A), text("What?")]}]
    for item in (B, C, None):
        counted = await tenant.anthropic.messages.count_tokens(messages=messages, **request)
        reply = await tenant.anthropic.messages.create(messages=messages, max_tokens=99, **request)
        assert counted.input_tokens == reply.usage.input_tokens
        if item:
            result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": [text("Now"), image(item)]}
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]


@pytest.mark.parametrize("agent", [with_chat, with_responses, with_messages])
async def test_images_that_are_sent_on_every_turn_make_one_context_and_are_decoded_once(server, monkeypatch, agent):
    decoded, decode = [], Media.of
    monkeypatch.setattr(Media, "of", lambda content: decoded.append(content) or decode(content))
    async with endpoint(server, *SCRIPT, takes="image") as tenant:
        await agent(tenant)
    assert shown(tenant) == [f"{A.mark}What?", f"Now{B.mark}", f"Now{C.mark}"]
    assert [span.name for span in tenant.engine.requests[-1].media] == [A.name, B.name, C.name]
    assert decoded == [A.content, B.content, C.content]
    assert_tokens_are_exact(tenant.gateway.contexts, tenant.engine)


async def test_audio_is_heard_in_both_of_openais_protocols(server):
    sound = {"type": "input_audio", "input_audio": {"data": base64_of(tone()), "format": "wav"}}
    async with endpoint(server, "A tone.", "A tone.", takes="audio") as tenant:
        await ask(tenant, [sound])
        await tenant.openai.responses.create(model="policy", input=[{"role": "user", "content": [sound]}])
    assert [[span.name for span in request.media] for request in tenant.engine.requests] == [[tone().name]] * 2


@pytest.mark.parametrize(
    ("block", "why"),
    [
        (image_url("https://example.invalid/a.png"), "sent in base64"),
        ({"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERi0="}}, "only an image or audio"),
        ({"type": "image_url", "image_url": 7}, "sent in base64"),
        (image_url(A.data_url[:-40]), "cut short"),
        ({"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AAAA"}}, "is a video"),
        ({"type": "input_audio", "input_audio": {"data": base64_of(tone()), "format": "wav"}}, "cannot hear"),
    ],
)
async def test_a_file_that_cannot_be_shown_is_refused_in_the_task_and_is_a_note_later(server, block, why):
    async with endpoint(server, "One.", "Two.", "Three.", takes="image") as tenant:
        with pytest.raises(openai.BadRequestError, match=why):
            await ask(tenant, [text("What?"), block])
        await ask(tenant, "Begin.")
        await ask(tenant, "Begin.", "One.", [block])
        await ask(tenant, "Begin.", "One.", [block], "Two.", "Go on.")
    assert why in shown(tenant)[1]


async def test_a_model_of_text_decodes_nothing_and_refuses_an_image_in_its_task(server, monkeypatch):
    monkeypatch.delattr(Media, "of")
    async with endpoint(server) as tenant:
        with pytest.raises(openai.BadRequestError, match="reads only text"):
            await ask(tenant, [image_url(A.data_url)])


async def test_an_agent_cannot_fill_the_memory_with_files_or_with_marks(server, monkeypatch):
    monkeypatch.setattr(wire_media, "MOST_FILES", 2)
    async with endpoint(server, "One.", "Two.", takes="image") as tenant:
        await ask(tenant, [image_url(A.data_url)])
        with pytest.raises(openai.BadRequestError, match="too long"):
            await ask(tenant, A.mark * 100_000)
        await ask(tenant, [image_url(A.data_url)], "One.", [image_url(item.data_url) for item in (B, C, A)])
    assert shown(tenant)[1] == B.mark + wire_media.TOO_MANY + A.mark


AGENT = """python3 - <<'END'
import base64, json, os, urllib.request
(path,) = os.environ["TASK_MEDIA"].split()
assert os.path.dirname(path) == os.path.dirname(os.environ["TASK_FILE"])
url = "data:image/png;base64," + base64.b64encode(open(path, "rb").read()).decode()
content = [{"type": "text", "text": open(os.environ["TASK_FILE"]).read()}, {"type": "image_url", "image_url": url}]
body = json.dumps({"messages": [{"role": "user", "content": content}]}).encode()
address, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"x-api-key": os.environ["OPENAI_API_KEY"]}
urllib.request.urlopen(urllib.request.Request(address, body, key))
END
"""


async def test_a_command_gets_the_tasks_files_and_may_pass_on_a_mark_or_a_file(server, tmp_path):
    sample, of_tasks = sample_about(A, tmp_path)
    loop = replace(seeing(sandboxed_loop("42", command=AGENT), of_tasks=of_tasks), server=server)
    sequence = await loop.run(sample, 0)
    assert sequence.reward.value == 1, sequence.reward
    assert sequence.segments[0].text == f"{A.mark}What is it?{A.mark}"
    assert [span.name for span in sequence.segments[0].media] == [A.name] * 2
