def count(items, size):
    return items // size
