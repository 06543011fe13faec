"""Images and audio from the user's own tools, environments and MCP servers, and in their rewards and rules."""

from dataclasses import replace
from io import BytesIO

import pytest
from PIL import Image

from rollhouse._worker.results import as_content
from rollhouse._worker.rewards import prepare_call
from rollhouse.rollout import Rollout
from runtime.environments.loading import load_environment
from runtime.errors import ToolError
from runtime.harness.content import checked
from runtime.media.images import decode_image
from runtime.rules.builtin import OwnFunction
from runtime.rules.detection import Detector
from runtime.spec.sources import EnvironmentSpec
from runtime.usercode.tools import Toolbox
from tests.support.scripted import SAMPLE, call, sandboxed_loop
from tests.support.seeing import seeing, square, tone

A = square(1)


async def shown(result):
    """Returns what the model is given, with the size of each image."""
    content = await checked(as_content(result))
    if isinstance(content, str):
        return content
    return [part if isinstance(part, str) else decode_image(part.content).size for part in content]


async def test_each_form_of_an_image_is_shown(tmp_path):
    image = Image.new("RGB", (8, 8))
    (path := tmp_path / "a.png").write_bytes(A.content)
    parts = [{"type": "image", key: value} for key, value in [("image", image), ("image", str(path)), ("path", path)]]
    parts += [{"type": "image", "url": A.data_url}, {"type": "image_url", "image_url": {"url": A.data_url}}]
    for form in (image, A.content, bytearray(A.content), *map(image.convert, ("CMYK", "F", "P", "1")), *parts):
        assert await shown(form) == [(8, 8)]
        assert await shown(("Look", form, {"type": "text", "text": "and"}, 3)) == ["Look", (8, 8), "and", "3"]
    assert await shown({"title": "né", "shot": image}) == ['{"title": "né", "shot": "[file 1]"}', (8, 8)]
    assert await checked(as_content([{"type": "audio", "audio": tone().content}])) == [tone()]


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF"])
async def test_the_bytes_of_any_image_that_can_be_read_are_shown(kind):
    Image.new("RGB", (8, 4)).save(file := BytesIO(), kind)
    assert await shown(file.getvalue()) == [(8, 4)]


async def test_a_photo_stays_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save(file := BytesIO(), "JPEG", exif=exif)
    assert await shown(Image.open(file)) == [(4, 8)]


async def test_a_result_with_no_file_is_json_and_no_address_is_fetched():
    assert await shown(b"BMW") == "\"b'BMW'\""
    assert await shown([]) == "[]"
    assert await shown(["a", {"type": "text", "text": "b"}]) == '["a", {"type": "text", "text": "b"}]'
    link = {"type": "image", "url": "https://example.invalid/a.png"}
    assert await shown([link]) == '[{"type": "image", "url": "https://example.invalid/a.png"}]'


async def test_a_broken_image_is_a_note_or_an_error_for_the_model():
    text, note = await shown(["Look", A.content[:-30]])
    assert (text, note[:46]) == ("Look", "[A file was left out here, because it is damag")
    for image in (Image.open(BytesIO(A.content[:-30])), Image.new("RGB", (0, 0))):
        with pytest.raises(ToolError, match="image cannot be read"):
            as_content(image)


def test_a_reward_for_trl_gets_its_image_columns_as_pil_images():
    columns = {"image": A.mark, "images": [A.mark], "name": A.name, "unknown": square(2).mark, "level": {"a": 1}}
    rollout = Rollout([{"content": "?"}], [], "", columns=columns, media={A.name: A.content})
    given = prepare_call(lambda completions, **columns: None, rollout, {}, None)[0]
    assert (given["image"][0].getpixel((0, 0)), given["images"][0][0].size) == ((1, 0, 0), (8, 8))
    assert all(given[name] == [columns[name]] for name in ("name", "unknown", "level"))


@pytest.mark.slow
async def test_a_function_and_a_class_show_images_through_real_workers(code):
    source = '''
        from io import BytesIO
        from PIL import Image

        def draw(width: int):
            """Draws."""
            return [{"type": "image", "image": Image.new("RGB", (width, 8))}, {"type": "text", "text": "Drawn."}]

        def sees_four(rollout): return len(rollout.media) == 4

        class Game:
            def __init__(self, row): ...
            def first_user_turn(self): return ["Begin", Image.new("RGB", (1, 8))]
            def look(self): return Image.new("RGB", (3, 8))
            def next_user_turn(self, reply): return Image.new("RGB", (4, 8)) if reply == "more" else None
            def grade(self, rollout):
                return int("".join(str(Image.open(BytesIO(file)).width) for file in rollout.media.values()))
    '''
    async with code(source, "draw", "Game", "sees_four") as pool:
        loop = replace(
            seeing(sandboxed_loop(call("draw", width=2), call("look"), "more", "stop")),
            tools=await Toolbox(pool.spec, pool).tools(["mine.py:draw"]),
            environment=await load_environment(EnvironmentSpec(kind="mine.py:Game"), pool),
        )
        sequence = await loop.run(SAMPLE, 0)
        assert sequence.reward.value == 1234
        (finding,) = (
            await Detector(pool).examine([OwnFunction(kind="function", function="mine.py:sees_four")], sequence)
        ).values()
        assert finding.hits


@pytest.mark.slow
async def test_an_mcp_server_shows_images_and_audio(code):
    source = f'''
        from base64 import b64encode
        from mcp.server import MCPServer
        from mcp.server.mcpserver import Audio, Image
        from mcp.types import BlobResourceContents, CallToolResult, EmbeddedResource, TextContent
        server = MCPServer("test")
        PNG = {A.content!r}

        def blob(name, content_type):
            contents = BlobResourceContents(uri=f"file:///{{name}}", mime_type=content_type, blob=b64encode(PNG))
            return EmbeddedResource(resource=contents)

        @server.tool()
        def give(what: str):
            """Gives."""
            failure = [TextContent(text="No button."), Image(data=PNG, format="png").to_image_content()]
            return {{
                "media": ["Look", Image(data=PNG, format="png"), Audio(data={tone().content!r}, format="wav")],
                "blobs": [blob("a.png", "image/png"), blob("a.zip", "application/zip")],
                "broken": Image(data=PNG[:-30], format="png"),
                "failure": CallToolResult(content=failure, is_error=True),
            }}[what]

        server.run()
    '''
    async with code(source) as pool:
        toolbox = Toolbox(pool.spec, pool)
        try:
            (tool,) = await toolbox.tools(["mcp:mine.py"])
            assert await tool.call({"what": "media"}) == ["Look", A, tone()]
            assert await tool.call({"what": "blobs"}) == [A, "[resource file:///a.zip]"]
            assert "cut short" in (await tool.call({"what": "broken"}))[0]
            assert await tool.call({"what": "failure"}) == ["Error:", "No button.", A]
        finally:
            await toolbox.close()
