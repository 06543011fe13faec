import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from asgiref.testing import ApplicationCommunicator
from channels.db import database_sync_to_async

from apps.accounts.models import User
from apps.ingest.services import ingest_events
from apps.runs.news import announce
from apps.runs.services.creation import create_external_run
from apps.sharing.services import create_share, revoke_share
from apps.workspace.shelving import put_in_bin
from controlplane.asgi import application
from frontend.live import consumers
from tests.support.helpers import metrics, numbered

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow]


@pytest.fixture
def run(operator):
    return create_external_run(operator, "theirs")


@pytest.fixture
def cookie(client, make_user):
    client.force_login(make_user("viewer"))
    return f"rollhouse_session={client.cookies['rollhouse_session'].value}"


def scope_of(run_id, cookie, origin="http://localhost:8000", host="localhost:8000"):
    headers = [(b"cookie", cookie.encode()), (b"origin", origin.encode()), (b"host", host.encode())]
    path = run_id if isinstance(run_id, str) else f"/ws/runs/{run_id}/"
    return {"type": "websocket", "path": path, "headers": headers}


@asynccontextmanager
async def socket(run_id, cookie, **whence):
    link = ApplicationCommunicator(application, scope_of(run_id, cookie, **whence))
    await link.send_input({"type": "websocket.connect"})
    try:
        yield lambda: link.receive_output(20)
    finally:
        await link.send_input({"type": "websocket.disconnect", "code": 1000})
        await link.wait(5)


async def test_news_follows_the_database_and_a_burst_is_merged(run, cookie):
    async with socket(run.pk, cookie) as receive:
        assert (await receive())["type"] == "websocket.accept"
        frames = [json.loads((await receive())["text"])]
        for event in numbered(*(metrics(step, x=1) for step in range(1, 41))):
            await database_sync_to_async(ingest_events)(run.pk, 1, [event])
        while frames[-1]["run"]["step"] < 40:
            frames.append(json.loads((await receive())["text"]))
    assert len(frames) < 40
    assert frames[-1]["pulse"]["cursors"]["metrics"] != frames[0]["pulse"]["cursors"]["metrics"]


async def test_a_viewer_who_reads_nothing_holds_one_frame_and_delays_no_one(run, cookie, client):
    offered, inbox = [], asyncio.Queue()

    async def never_read(message):
        if message["type"] == "websocket.send":
            offered.append(message)
            await asyncio.Event().wait()

    async def until_step(receive, step):
        while json.loads((await receive()).get("text", "{}")).get("run", {}).get("step") != step:
            pass

    inbox.put_nowait({"type": "websocket.connect"})
    stuck = asyncio.create_task(application(scope_of(run.pk, cookie), inbox.get, never_read))
    # No value is finite, which must break no frame.
    events = numbered(*(metrics(step, **{"dynsam/avg@n": "NaN"}) for step in range(1, 5001)))
    async with socket(run.pk, cookie) as receive:
        for end in (2500, 5000):
            await database_sync_to_async(ingest_events)(run.pk, 1, events[end - 2500 : end])
            await until_step(receive, end)
    assert len(offered) == 1
    inbox.put_nowait({"type": "websocket.disconnect", "code": 1000})
    await stuck
    async with socket(run.pk, cookie) as receive:
        await until_step(receive, 5000)
    reply = await database_sync_to_async(client.get)(f"/api/v1/runs/{run.pk}/series/?tag=dynsam/avg@n")
    assert len(reply.json()["series"]["dynsam/avg@n"]["steps"]) == 5000


@pytest.mark.parametrize(
    "change",
    [
        {"cookie": ""},
        {"origin": "http://localhost:9999"},
        {"origin": ""},
        {"origin": "http://x.invalid", "host": "x.invalid"},
    ],
    ids=["nobody", "another port", "no origin", "another host"],
)
async def test_a_socket_from_elsewhere_is_refused(run, cookie, change):
    async with socket(run.pk, **({"cookie": cookie} | change)) as receive:
        assert (await receive())["type"] == "websocket.close"


@pytest.mark.parametrize("change", [None, {"is_active": False}, {"password": "new"}], ids=str)
async def test_signing_out_disabling_and_a_new_password_each_close_an_open_socket(run, cookie, client, change):
    async with socket(run.pk, cookie) as receive:
        await receive(), await receive()
        await (User.objects.aupdate(**change) if change else client.alogout())
        await database_sync_to_async(announce)(run.pk)
        while (message := await receive())["type"] != "websocket.close":
            pass
    assert message["code"] == 4403


async def test_a_missing_run_closes_the_socket(cookie):
    async with socket(999999, cookie) as receive:
        await receive()
        assert (await receive())["code"] == 4404


@pytest.fixture
def share(operator, run):
    return create_share(operator, [run])


async def test_viewers_of_a_link_share_each_frame_and_revoking_it_closes_their_sockets(share, operator, monkeypatch):
    made = []
    monkeypatch.setattr(consumers, "pulse", lambda view: made.append(view) or len(made))
    path = f"/public/{share.key}/live/0/"
    async with socket(path, "") as first, socket(path, "") as second:
        for receive in (first, second):
            assert (await receive())["type"] == "websocket.accept"
        assert [await first(), await second()] == [{"type": "websocket.send", "text": '{"pulse":1}'}] * 2
        await database_sync_to_async(revoke_share)(operator, share)
        for receive in (first, second):
            while (message := await receive())["type"] != "websocket.close":
                pass
            assert message["code"] == 4404
    async with socket(path, "") as receive:
        await receive()
        assert (await receive())["code"] == 4404


async def test_a_run_that_goes_to_the_bin_closes_its_sockets_and_gives_its_place_to_no_other(run, cookie, operator):
    other = await database_sync_to_async(create_external_run)(operator, "other")
    share = await database_sync_to_async(create_share)(operator, [run, other])
    async with socket(run.pk, cookie) as private, socket(f"/public/{share.key}/live/0/", "") as public:
        for receive in (private, public):
            assert [(await receive())["type"] for _ in range(2)] == ["websocket.accept", "websocket.send"]
        await database_sync_to_async(put_in_bin)(operator, run)
        for receive in (private, public):
            while (message := await receive())["type"] == "websocket.send":
                assert "other" not in message["text"]
            assert message["code"] == 4404
