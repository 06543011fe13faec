def of(values):
    return sorted(values)[len(values) // 2]
