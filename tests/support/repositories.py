"""A small Python project with a history, from which tasks can be made."""

import subprocess

MIT = "Permission is hereby granted, free of charge, to any person. This notice shall be included in all copies."
PRICES = '''\
def total(prices, shipping):
    """Returns the sum of the prices, with the shipping."""
    amount_of_the_goods = sum(prices)
    return amount_of_the_goods + shipping


def discounted(price, percent):
    """Returns a price, less so many percent."""
    part_that_is_saved = price * percent / 100
    return price - part_that_is_saved


def can_afford(price, balance):
    """Says whether the balance covers the price."""
    return balance - price >= 0
'''
PRICE_TESTS = """\
from shop.prices import can_afford, discounted, total


def test_total():
    assert total([3, 4], 2) == 9


def test_discount():
    assert discounted(250, 15) == 212.5


def test_afford():
    assert [can_afford(5, balance) for balance in (4, 5, 6)] == [False, True, True]
"""
LABELS = "def label(name):\n    return name.title()\n"
FIXED_LABELS = "def label(name):\n    return name.strip().title()\n"
LABEL_TESTS = 'from shop.labels import label\n\n\ndef test_capital():\n    assert label("tea") == "Tea"\n'
NEW_LABEL_TEST = '\n\ndef test_spaces():\n    assert label(" tea ") == "Tea"\n'


def git(folder, *arguments, **keywords):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, **keywords).stdout.decode().strip()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def commit(folder, message, files):
    """Returns the commit's id."""
    write_files(folder, files)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def make_shop(folder):
    """Its second commit is a fix with a test, and its third changes code and tests but mends nothing."""
    first = {
        "LICENSE": MIT,
        "shop/__init__.py": "",
        "shop/prices.py": PRICES,
        "shop/labels.py": LABELS,
        "tests/test_prices.py": PRICE_TESTS,
        "tests/test_labels.py": LABEL_TESTS,
    }
    commit(folder, "Start", first)
    fix = {
        "shop/labels.py": FIXED_LABELS,
        "tests/test_labels.py": LABEL_TESTS + NEW_LABEL_TEST,
        "CHANGES.md": "Labels now call strip().\n",
    }
    commit(folder, "Drop the spaces round a label\n\nSigned-off-by: test <test@localhost>", fix)
    commit(
        folder,
        "Describe the files",
        {"shop/__init__.py": '"""A shop."""\n', "tests/test_prices.py": f"\n{PRICE_TESTS}"},
    )
    return folder
