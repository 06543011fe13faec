"""`builtin: shapes`: small generated pictures, in which the shapes are to be counted."""

from collections.abc import Iterator
from random import Random

from PIL import Image, ImageDraw

from runtime.media.images import as_png
from runtime.media.item import Keep, Media
from runtime.tasks.task import Task

QUESTION = "How many shapes?"
COUNTS = (1, 2, 3, 4)
TASKS = 2000
SIDE = 48
# Shapes lie in different cells of a grid, so none hides another.
CELL = 16
COLOURS = ("crimson", "royalblue", "seagreen", "darkorange", "purple")


def counting_tasks(keep: Keep) -> Iterator[Task]:
    """Yields tasks that all ask the same, with each count equally often. So without its picture, each is a guess."""
    random = Random(1)
    drawn: set[str] = set()
    while len(drawn) < TASKS:
        count = COUNTS[len(drawn) % len(COUNTS)]
        picture = Media.of(as_png(draw_shapes(count, random)))
        if picture.name not in drawn:
            drawn.add(picture.name)
            keep(picture)
            messages = [{"role": "user", "content": picture.mark + QUESTION}]
            yield Task(str(len(drawn)), messages, str(count), media=[picture.name])


def draw_shapes(count: int, random: Random) -> Image.Image:
    """Draws discs, squares and triangles of random colours, sizes and places."""
    picture = Image.new("RGB", (SIDE, SIDE), "white")
    pen = ImageDraw.Draw(picture)
    cells = [(left, top) for left in range(0, SIDE, CELL) for top in range(0, SIDE, CELL)]
    for cell_left, cell_top in random.sample(cells, count):
        size = random.randint(9, 12)
        left = cell_left + random.randint(1, CELL - size - 2)
        top = cell_top + random.randint(1, CELL - size - 2)
        right, bottom = left + size, top + size
        colour = random.choice(COLOURS)
        match random.choice(("disc", "square", "triangle")):
            case "disc":
                pen.ellipse((left, top, right, bottom), colour)
            case "square":
                pen.rectangle((left, top, right, bottom), colour)
            case _:
                pen.polygon([(left, bottom), (right, bottom), ((left + right) // 2, top)], colour)
    return picture
