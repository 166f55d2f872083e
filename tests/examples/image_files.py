"""Writes PNG and JPEG files byte by byte, in forms that an imaging library would not write."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence

Pixels = Sequence[Sequence[Sequence[int]]]  # by row, column and channel

GRAY, RGB, PALETTE, GRAY_ALPHA, RGBA = 0, 2, 3, 4, 6
# The first row and column of each pass of an interlaced PNG, and its steps along them.
ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))


def packed(bits: str, filler: str = "0") -> bytes:
    bits += filler * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8, "big")


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(
    pixels: Pixels,
    kind: int = RGB,
    depth: int = 8,
    interlaced: bool = False,
    before: bytes = b"",
    after: bytes = b"",
) -> bytes:
    """`before` and `after` are chunks around the pixels."""
    lines = [
        b"\0" + packed("".join(f"{sample:0{depth}b}" for pixel in row[left::across] for sample in pixel))
        for top, left, down, across in (ADAM7 if interlaced else ((0, 0, 1, 1),))
        for row in pixels[top::down]
        if left < len(row)
    ]
    header = chunk(
        b"IHDR", struct.pack(">IIBBBBB", len(pixels[0]), len(pixels), depth, kind, 0, 0, interlaced)
    )
    data = chunk(b"IDAT", zlib.compress(b"".join(lines)))
    return b"\x89PNG\r\n\x1a\n" + header + before + data + after + chunk(b"IEND", b"")


def segment(marker: int, data: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data


def jpeg(blocks: Pixels, before: bytes = b"") -> bytes:
    """Each of `blocks` fills 8 x 8 pixels, which JPEG stores without loss. `before` has segments."""
    channels = range(len(blocks[0][0]))
    bits, last = "", [128 for _ in channels]
    for block in (block for row in blocks for block in row):
        for channel in channels:
            change, last[channel] = block[channel] - last[channel], block[channel]
            size = abs(change).bit_length()
            value = f"{change if change > 0 else change + 2**size - 1:0{size}b}" if size else ""
            bits += f"{size:04b}{value}0"  # the last bit ends the block
    sizes = struct.pack(">BHHB", 8, 8 * len(blocks), 8 * len(blocks[0]), len(channels))
    return b"".join(
        [
            b"\xff\xd8" + before,
            segment(0xDB, b"\0" + b"\x08" * 64),
            segment(0xC0, sizes + b"".join(bytes([i + 1, 0x11, 0]) for i in channels)),
            segment(0xC4, bytes([0, 0, 0, 0, 9, *[0] * 12, *range(9)])),
            segment(0xC4, b"\x10\1" + bytes(16)),
            segment(0xDA, bytes([len(channels), *(x for i in channels for x in (i + 1, 0)), 0, 63, 0])),
            packed(bits, "1").replace(b"\xff", b"\xff\0") + b"\xff\xd9",
        ]
    )


def adobe(transform: int) -> bytes:
    """The segment that says whether a JPEG's colours are stored plainly (0), as YCbCr (1) or as YCCK (2)."""
    return segment(0xEE, b"Adobe\0\x64\0\0\0\0" + bytes([transform]))


def exif(orientation: int, order: str = ">", long: bool = False) -> bytes:
    """From the TIFF header on."""
    value = struct.pack(f"{order}HII" if long else f"{order}HIHxx", 4 if long else 3, 1, orientation)
    return (
        (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HIHH", 42, 8, 1, 0x112) + value + bytes(4)
    )


def oriented(code: int, pixels: Pixels, blocks: Pixels) -> dict[str, bytes]:
    """A PNG of `pixels` or a JPEG of gray `blocks`, for each place where a file may state an orientation."""
    signed = b"Exif\0\0" + exif(code)
    profile = f"\nexif\n{len(signed):8}\n{signed[:9].hex()}\n{signed[9:].hex()}\n".encode()
    xmp = b'http://ns.adobe.com/xap/1.0/\0<a tiff:Orientation="%d"/>'
    element = b"XML:com.adobe.xmp\0\0\0\0\0<tiff:Orientation>%d</tiff:Orientation>" % code
    return {
        "exif.png": png(pixels, before=chunk(b"eXIf", exif(code))),
        "late.png": png(pixels, after=chunk(b"eXIf", exif(code, "<"))),
        "signed.png": png(pixels, before=chunk(b"eXIf", signed)),
        "profile.png": png(
            pixels, after=chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(profile))
        ),
        "xmp.png": png(pixels, before=chunk(b"iTXt", element)),
        "exif.jpg": jpeg(blocks, segment(0xE1, signed)),
        "long.jpg": jpeg(blocks, segment(0xE1, b"Exif\0\0" + exif(code, "<", long=True))),
        "xmp.jpg": jpeg(blocks, segment(0xE1, xmp % code)),
        "both.jpg": jpeg(blocks, segment(0xE1, xmp % 3) + segment(0xE1, signed)),
    }
