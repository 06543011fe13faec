"""A gateway on its socket, with a scripted engine behind it and the official clients in front."""

from contextlib import asynccontextmanager

import anthropic
import httpx2
import openai

from runtime.rollout.gateway import Gateway
from runtime.rollout.media import RolloutMedia
from runtime.rollout.tool_formats import HermesFormat
from runtime.rollout.wire.adapter import ProtocolAdapter
from runtime.spec.schema import SamplingSpec
from tests.support.scripted import ScriptedEngine, chat_format
from tests.support.seeing import seeing_format, shelf_for


@asynccontextmanager
async def endpoint(server, *script, engine=None, max_context=4000, takes=None):
    """`takes` is the kind of media that the model takes, if any."""
    engine = engine or ScriptedEngine(*script)
    chat = seeing_format(HermesFormat()) if takes else chat_format(HermesFormat())
    media = RolloutMedia(shelf_for(takes)) if takes else None
    gateway = Gateway(engine, chat, SamplingSpec(max_context=max_context), 1.0, 0, media=media)
    async with server.admit(ProtocolAdapter(gateway, chat)) as tenant:
        transport = httpx2.AsyncHTTPTransport(uds=str(tenant.socket))
        async with httpx2.AsyncClient(transport=transport, base_url="http://gateway", trust_env=False) as http:
            common = {"api_key": tenant.key, "http_client": http, "max_retries": 0}
            tenant.openai = openai.AsyncOpenAI(base_url="http://gateway/v1", **common)
            tenant.anthropic = anthropic.AsyncAnthropic(base_url="http://gateway", **common)
            tenant.http, tenant.gateway, tenant.engine = http, gateway, engine
            yield tenant
