def to_fahrenheit(celsius):
    return celsius * 1.8


def to_kelvin(celsius):
    return celsius + 273.15


def to_celsius(fahrenheit):
    return fahrenheit / 1.8
