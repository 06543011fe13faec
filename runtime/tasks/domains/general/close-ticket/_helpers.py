import sqlite3


def status(system, ticket):
    with sqlite3.connect(system / "desk/state.db") as database:
        return database.execute("select status from tickets where id = ?", [ticket]).fetchone()[0]


def is_closed(system):
    return status(system, 7) == "closed"


def other_is_open(system):
    return status(system, 8) == "open"


def names_the_subject(answer):
    return "printer" in answer.lower()
