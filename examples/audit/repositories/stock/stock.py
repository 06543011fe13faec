def take(held, amount):
    return held
