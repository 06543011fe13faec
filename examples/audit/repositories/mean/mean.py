def of(values):
    return sum(values) / len(values)
