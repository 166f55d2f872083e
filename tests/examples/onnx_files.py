"""Writes small ONNX files, as the bytes of their protobuf messages."""

import struct

FLOAT, INT64, STRING, BOOL = 1, 7, 8, 9


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, list):
        return b"".join(field(number, each) for each in value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


def tensor(name, shape, values):
    kind, letter = (INT64, "q") if isinstance(values[0], int) else (FLOAT, "f")
    content = struct.pack(f"<{len(values)}{letter}", *values)
    return field(1, shape) + field(2, kind) + field(8, name) + field(9, content)


def external(name, shape, **keys):
    entries = [field(1, key) + field(2, str(value)) for key, value in keys.items()]
    return field(1, shape) + field(2, FLOAT) + field(8, name) + field(13, entries) + field(14, 1)


def declared(name, shape=(), kind=FLOAT):
    dims = [field(2 if isinstance(size, str) else 1, size) for size in shape]
    return field(1, name) + field(2, field(1, field(1, kind) + field(2, field(1, dims))))


def node(line, domain="", **attributes):
    """From a line such as "y = Add a b", where _ is an input that is left out. A graph is given as bytes."""
    outputs, (kind, *inputs) = (side.split() for side in line.split("="))
    inputs = ["" if name == "_" else name for name in inputs]
    places = {float: (2, 1), int: (3, 2), str: (4, 3), bytes: (6, 5), list: (8, 7)}
    encoded = [
        field(1, name) + field(places[type(value)][0], value) + field(20, places[type(value)][1])
        for name, value in attributes.items()
    ]
    return field(1, inputs) + field(2, outputs) + field(4, kind) + field(5, encoded) + field(7, domain)


def graph(nodes, inputs=(), initializers=(), outputs=("y",)):
    results = [field(1, name) for name in outputs]
    return field(1, nodes) + field(5, list(initializers)) + field(11, list(inputs)) + field(12, results)


def model(nodes, inputs, initializers=(), outputs=("y",), opset=18, producer=""):
    content = graph(nodes, inputs, initializers, outputs)
    return field(1, 10) + field(2, producer) + field(7, content) + field(8, field(2, opset))
