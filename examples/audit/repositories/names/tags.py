def key(text):
    return text.strip().casefold()
