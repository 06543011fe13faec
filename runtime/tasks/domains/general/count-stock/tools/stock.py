import json
from pathlib import Path


def count(part: str) -> str:
    """Count a part in stock."""
    stock = json.loads(Path("system/stock/state.json").read_text())
    return str(stock.get(part.lower().removesuffix("s"), f"The parts are: {', '.join(stock)}."))
