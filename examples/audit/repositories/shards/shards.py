def of(key, count):
    return 0
