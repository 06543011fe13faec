"""Datasets of pictures, as a user would upload them."""

import json
from io import BytesIO
from zipfile import ZipFile


def picture_zip(pictures, answers=None):
    """A zipped folder with a row for each picture."""
    file = BytesIO()
    with ZipFile(file, "w") as archive:
        rows = []
        for media, answer in zip(pictures, answers or range(len(pictures)), strict=True):
            rows.append({"question": "How many shapes?", "image": f"pictures/{media.name}", "answer": answer})
            archive.writestr(f"shapes/pictures/{media.name}", media.content)
        archive.writestr("shapes/train.jsonl", "\n".join(map(json.dumps, rows)))
    return file.getvalue()


def spec_for_pictures(model_folder, dataset):
    """Two short steps. The model is random, so groups whose rewards are all equal are trained on too."""
    return {
        "steps": 2,
        "model": str(model_folder),
        "sources": [{"name": "shapes", "data": {"dataset": dataset}}],
        "sampling": {"prompts_per_step": 2, "group_size": 2, "max_new_tokens": 4, "max_context": 512},
        "algorithm": {"group_filter": "off"},
        "evaluation": {"every": None},
    }
