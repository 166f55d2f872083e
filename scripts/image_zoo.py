"""JPEG and PNG files of every form, for scripts/check-resnet, and Pillow's reading of them."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from checks import ROOT
from PIL import Image, ImageCms, ImageOps

sys.path.insert(0, str(ROOT / "tests/examples"))

from image_files import GRAY, GRAY_ALPHA, PALETTE, RGB, RGBA, chunk, oriented, png

Files = Iterator[tuple[str, bytes]]
RANDOM = np.random.default_rng(0)


def as_shown(path: Path) -> Image.Image:
    """Upright and over white."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode == "I;16":  # `convert` would clip it to 255, which leaves it white
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def saved(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def noise(channels: int, depth: int = 8, height: int = 37, width: int = 53) -> Any:
    return RANDOM.integers(2**depth, size=(height, width, channels)).tolist()


def pngs(photo: Image.Image) -> Files:
    forms = [(GRAY, 1, depth) for depth in (1, 2, 4, 8, 16)] + [(PALETTE, 1, depth) for depth in (1, 2, 4, 8)]
    forms += [
        (kind, count, depth) for kind, count in ((GRAY_ALPHA, 2), (RGB, 3), (RGBA, 4)) for depth in (8, 16)
    ]
    for kind, channels, depth in forms:
        pixels, name = noise(channels, depth), f"type{kind}_depth{depth}"
        palette = chunk(b"PLTE", RANDOM.bytes(3 << depth)) if kind == PALETTE else b""
        yield f"{name}.png", png(pixels, kind, depth, before=palette)
        yield f"{name}_interlaced.png", png(pixels, kind, depth, interlaced=True, before=palette)
        yield f"{name}_gamma.png", png(pixels, kind, depth, before=chunk(b"gAMA", b"\0\1\x86\xa0") + palette)
        if kind == PALETTE:
            alphas = chunk(b"tRNS", RANDOM.bytes(2**depth - 1))
            yield f"{name}_alphas.png", png(pixels, kind, depth, before=palette + alphas)
        elif kind in (GRAY, RGB) and depth <= 8:
            pixels[18][20:30] = [[0] * channels] * 10
            yield f"{name}_key.png", png(pixels, kind, depth, before=chunk(b"tRNS", bytes(2 * channels)))
    yield "short_palette.png", png(noise(1), PALETTE, before=chunk(b"PLTE", RANDOM.bytes(300)))
    extra = chunk(b"PLTE", RANDOM.bytes(12)) + chunk(b"tRNS", RANDOM.bytes(256))
    yield "extra_alphas.png", png(noise(1, 2), PALETTE, 2, before=extra)
    yield "srgb.png", png(noise(3), before=chunk(b"sRGB", b"\0") + chunk(b"sBIT", b"\5\6\5"))
    yield (
        "profile.png",
        saved(photo, "PNG", icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()),
    )
    yield "animated.png", saved(photo, "PNG", save_all=True, append_images=[photo.rotate(90)])
    whole = png(noise(3))
    yield "trailing.png", whole + b"more"
    yield "unended.png", whole[:-12]
    yield "checksum.png", whole[:-16] + bytes(4) + whole[-12:]
    for height, width in ((1, 1), (2, 300), (224, 235), (235, 235), (401, 236), (1500, 1100)):
        yield (
            f"{height}x{width}.png",
            saved(Image.frombytes("RGB", (width, height), RANDOM.bytes(3 * height * width)), "PNG"),
        )


def jpegs(photo: Image.Image) -> Files:
    inks = Image.merge("CMYK", [*photo.split(), photo.convert("L").rotate(180)])
    for image in (photo, photo.convert("L"), inks):
        for subsampling in (0, 1, 2):
            yield f"{image.mode}{subsampling}.jpg", saved(image, "JPEG", subsampling=subsampling)
        yield f"{image.mode}_progressive.jpg", saved(image, "JPEG", progressive=True)
    cmyk = saved(inks, "JPEG")
    transform = cmyk.index(b"Adobe") + 11
    yield "ycck.jpg", cmyk[:transform] + b"\2" + cmyk[transform + 1 :]
    yield "unmarked_cmyk.jpg", cmyk.replace(b"Adobe", b"Other")
    yield "plain_rgb.jpg", saved(photo, "JPEG", keep_rgb=True)
    yield "stereo.mpo", saved(photo, "MPO", save_all=True, append_images=[photo.rotate(90)])
    whole = saved(photo, "JPEG", restart_marker_rows=1)
    yield "trailing.jpg", whole + b"more" * 100
    yield "padded.jpg", whole[:-2] + bytes(40) + whole[-2:]
    yield "stray.jpg", whole.replace(b"\xff\xdb", b"stray\xff\xdb", 1)
    yield "revision.jpg", whole.replace(b"JFIF\0\1", b"JFIF\0\7")
    yield "gap.jpg", whole[:3000] + whole[3100:]
    yield "bad_exif.jpg", saved(photo, "JPEG", exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x09short")


def zoo(photo: Image.Image) -> Files:
    yield from pngs(photo)
    yield from jpegs(photo)
    for code in range(10):
        for name, content in oriented(code, noise(3), noise(1, height=5, width=7)).items():
            yield f"turned{code}_{name}", content
