"""Dialogues with images or audio, sampled through the real gateway, and what plain transformers makes of them."""

import asyncio
from contextlib import suppress

import torch
from transformers import AutoModelForMultimodalLM, AutoProcessor, AutoTokenizer, Qwen2VLImageProcessorPil
from transformers.models.qwen3_vl.processing_qwen3_vl import Qwen3VLProcessor

from runtime.distributed.payloads import LocalRef
from runtime.inference.protocol import UnreadablePrompt
from runtime.media.audio import decode_audio
from runtime.media.images import decode_image
from runtime.models.chat_template import ChatTemplate
from runtime.models.media.choosing import load_processor
from runtime.models.tokenizer import load_tokenizer
from runtime.rollout.chat.format import ChatFormat
from runtime.rollout.gateway import Gateway
from runtime.rollout.media import MediaShelf, RolloutMedia
from runtime.trajectory import Reward, Sequence, SequenceSummary, StopReason
from tests.support import helpers
from tests.support.media import item_for


def media_spec(folder, changes=None):
    settings = {"model.name": str(folder), "model.encoder": "frozen", "sampling.max_new_tokens": 5}
    return helpers.smoke_spec(settings | (changes or {}))


def credits_of(sequences):
    return helpers.credits_of([SequenceSummary.of(sequence, LocalRef(sequence)) for sequence in sequences])


class Recording:
    """Passes requests on to an engine, and keeps them with their replies."""

    def __init__(self, engine):
        self._engine, self.calls = engine, []

    async def generate(self, request):
        self.calls.append((request, await self._engine.generate(request)))
        return self.calls[-1][1]


class Talker:
    """Opens dialogues with one engine, as a rollout host would."""

    def __init__(self, spec, folder, engine, payloads=None):
        self._spec, self._engine = spec, engine
        self.shelf = MediaShelf(load_processor(spec.model, folder), payloads)
        self.format = ChatFormat.named("plain", ChatTemplate(load_tokenizer(folder)), frozenset())

    def gateway(self, seed=0):
        return Gateway(self._engine, self.format, self._spec.sampling, 1.0, seed, media=RolloutMedia(self.shelf))

    async def talk(self, turns, seed=0, reward=0.0):
        """Each turn is a list of texts and media. The first is the user's, and the rest are a tool's."""
        gateway = self.gateway(seed)
        messages = []
        for content in turns:
            messages.append({"role": "tool" if messages else "user", "content": await gateway.media.text_of(content)})
            messages.append((await gateway.chat(list(messages), [])).message)
        return Sequence(gateway.contexts, StopReason.ANSWERED, Reward(reward), media=gateway.files_shown)

    async def mixed_group(self, family, seed=0):
        """Some share their first item, one has another, one shows an item twice, and one has none."""
        first, second, third = (item_for(family, number) for number in range(3))
        dialogues = [
            [[first, "What is this?"], ["Now ", second, " and ", third], ["No more."]],
            [[first, "What is this?"], [third]],
            [[second, "What is this?"], ["Again: ", second]],
            [["Nothing to see."], ["Still nothing."]],
        ]
        return await asyncio.gather(*(self.talk_plainly(turns, seed + n, n % 2) for n, turns in enumerate(dialogues)))

    async def talk_plainly(self, turns, seed, reward):
        """A random model now and then writes a placeholder, which plain transformers would take for an item's."""
        with suppress(UnreadablePrompt):
            sequence = await self.talk(turns, seed, reward)
            placeholders = {span.placeholder for turn in sequence.segments for span in turn.media}
            if not any(placeholders & set(turn.tokens) for turn in sequence.segments if turn.sampled):
                return sequence
        return await self.talk_plainly(turns, seed + 100, reward)


def plain_processor(family, folder, **settings):
    """The family's own processor, as a user of transformers has it."""
    if not family.startswith("qwen3_5"):
        return AutoProcessor.from_pretrained(folder, **settings)

    class WithoutVideo(Qwen3VLProcessor):
        def check_argument_for_proper_class(self, name, argument):
            """The processor of video needs torchvision."""

    tokenizer = AutoTokenizer.from_pretrained(folder)
    images = Qwen2VLImageProcessorPil.from_pretrained(folder, **settings)
    return WithoutVideo(images, tokenizer, None, tokenizer.chat_template)


def plain_inputs(processor, text, files):
    if hasattr(processor, "feature_extractor"):
        media = {"audio": [decode_audio(file, 16_000) for file in files], "sampling_rate": 16_000}
    else:
        media = {"images": [decode_image(file) for file in files]}
    return processor(text=[text], return_tensors="pt", add_special_tokens=False, **(media if files else {}))


class PlainModel:
    """Scores a Sequence in one ordinary forward pass, with the pixels that the model's own processor gives."""

    def __init__(self, family, folder, **settings):
        self.model = AutoModelForMultimodalLM.from_pretrained(folder, dtype=torch.float32)
        self._processor = plain_processor(family, folder, **settings)

    async def logprobs(self, sequence):
        (context,) = sequence.contexts
        files = await sequence.fetch_media()
        processor = self._processor
        placeholder = getattr(processor, "image_token", None) or processor.audio_token
        inputs = dict(
            plain_inputs(processor, placeholder * len(context.media) or "a", [files[s.name] for s in context.media])
        )
        tokens = torch.tensor([context.tokens])
        inputs |= {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        if "mm_token_type_ids" in inputs:
            inputs["mm_token_type_ids"] = (tokens == processor.image_token_id).int()
        self.model.model.rope_deltas = None
        logprobs = self.model(**inputs, use_cache=False).logits[0, :-1].log_softmax(dim=-1)
        sampled = torch.tensor([turn.sampled for turn in context.segments for _ in turn.tokens])
        return logprobs.gather(1, tokens[0, 1:, None])[sampled[1:], 0]
