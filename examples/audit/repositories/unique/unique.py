def items(values):
    return list(values)
