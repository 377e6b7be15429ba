import io
import struct
import zlib
from itertools import cycle

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy import ndimage
from support import NOISE, batches, coco_of, encoded, turned
from torchvision.transforms.v2 import functional

import frcnn_data as fd
from frcnn_data.images import png
from frcnn_data.images.decode import Decoding
from frcnn_data.images.image import Decoded, ImageFile
from frcnn_data.sources.sources import ImageSet, Sources


@pytest.fixture
def read(tmp_path):
    def read(data, size=(128, 96), exif="upright"):
        (tmp_path / "a.jpg").write_bytes(data)
        return ImageFile(Sources(), ImageSet("/"), str(tmp_path / "a.jpg"), size, Decoding(exif)).decode().pixels

    return read


@pytest.mark.parametrize("seed", range(40))
def test_resizing_is_antialiased_bilinear_to_the_nearest_level(seed):
    rng = np.random.default_rng(seed)
    (height, width, new_height, new_width), flip = rng.integers(1, 5 if seed < 10 else 90, 4).tolist(), seed % 2 == 0
    pixels = rng.integers(0, 256, (height, width, 1 if seed % 5 == 0 else 3), np.uint8)
    scene = fd.Scene.of(Decoded(pixels)).resize(new_width, new_height).flip(where=flip)
    exact = [
        Image.fromarray(plane.astype(np.float32)).resize((new_width, new_height), 2)
        for plane in pixels.transpose(2, 0, 1)
    ]
    assert np.abs(scene.render() - np.dstack(exact)[:, :: -1 if flip else 1]).max() <= 0.501


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("L", "JPEG", {}),
        ("CMYK", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        *((mode, "PNG", {}) for mode in ("P", "RGBA", "LA", "1", "RGB")),
        *(("RGB", format, {}) for format in ("BMP", "TIFF", "WEBP", "PPM")),
    ],
)
def test_every_mode_gives_the_right_colours(read, mode, format, options):
    image = Image.new("RGB", (128, 96), (204, 51, 102)).convert(mode)
    pixels = read(encoded(image, format, **options))
    assert pixels.shape == (96, 128, 3)
    assert np.abs(pixels.astype(int) - image.convert("RGB")).max() <= 3


def test_sixteen_bits_are_scaled(read):
    assert np.unique(read(encoded(np.full((96, 128), 40000, np.uint16), "PNG"))).tolist() == [156]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_takes_the_frame_that_has_the_annotated_size(read, format, orientation):
    data = encoded(NOISE, format, exif=turned(orientation))
    upright, stored = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))), read(encoded(NOISE, format))
    assert np.abs(read(data, upright.shape[1::-1]).astype(int) - upright).max() <= 2
    assert (read(data, exif="upright" if orientation >= 5 else "stored") == stored).all()


def test_unknown_sizes_follow_the_exif_setting(build, tmp_path):
    (tmp_path / "images/a.png").write_bytes(encoded(NOISE[:20, :40], exif=turned(6)))
    dataset = coco_of([1, 1, 5, 5], size=(0, 0))
    assert [(r.width, r.height) for exif in ("upright", "stored") for r in build(dataset, exif=exif)] == [
        (20, 40),
        (40, 20),
    ]


def test_a_wrong_size_names_both(read):
    with pytest.raises(fd.DataError, match=r"a\.jpg is 128x96, but its annotations say 500x375"):
        read(encoded(NOISE), (500, 375))


@pytest.mark.parametrize("progressive", [False, True])
def test_harmless_oddities_in_a_jpeg_are_read(read, progressive):
    data = encoded(NOISE, progressive=progressive)
    tables = data.index(b"\xff\xdb")
    for odd in (data + b"trailer\xff\xd8", data[:-2], data[:tables] + b"\0\1\2" + data[tables:]):
        assert (read(odd) == read(data)).all()


def test_damage_is_an_error_with_the_path(read):
    data, progressive, png = encoded(NOISE), encoded(NOISE, progressive=True), encoded(NOISE, "PNG")
    middle = len(data) // 2
    holed, scan_short = (
        data[:middle] + b"\xff\xd9" * 9 + data[middle + 18 :],
        progressive[: progressive.rindex(b"\xff\xda")],
    )
    for damaged in (data[:middle], data[:100], holed, scan_short, png[: len(png) // 2], b"", b"<html>"):
        with pytest.raises(fd.ImageError, match=r"a\.jpg"):
            read(damaged)


def test_a_vast_declared_size_is_refused(read):
    data = encoded(NOISE)
    at = data.index(b"\xff\xc0") + 5
    with pytest.raises(fd.DataError, match="limit"):
        read(data[:at] + struct.pack(">HH", 16000, 16000) + data[at + 4 :], (16000, 16000))


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_a_large_photo_is_decoded_small_without_aliasing_or_shift(build, tmp_path, orientation):
    pixels = np.zeros((1501, 2003, 3), np.uint8)
    pixels[:, ::2, 2], pixels[400:900, 600:1500, 0] = 255, 255
    path = tmp_path / "images/a.png"
    path.write_bytes(encoded(pixels, quality=98, subsampling=0, exif=turned(orientation)))
    upright = ImageOps.exif_transpose(Image.open(path))
    assert ImageFile(Sources(), ImageSet("/"), str(path), upright.size, Decoding()).decode(shrink=10).reduction == 8
    roidb = build(coco_of([1, 1, 9, 9], size=upright.size))
    image = batches(fd.ProposalSampler(roidb, scales=150, normalize=None))[0].images[0].float()
    expected = functional.resize(functional.pil_to_tensor(upright), image.shape[1:]).float()
    assert (image[2, 1:-1, 1:-1] - 127.5).abs().max() < 4  # the stripes
    np.testing.assert_allclose(
        *(ndimage.center_of_mass((red * (red > 3)).numpy()) for red in (image[0], expected[0])), atol=0.05
    )
    assert (image - expected).abs().mean() < 1.5


@pytest.mark.parametrize(
    ("normalize", "formula"),
    [
        ("imagenet", lambda x: functional.normalize(x / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])),
        ("caffe", lambda x: functional.normalize(x.flip(0).float(), [102.9801, 115.9465, 122.7717], [1, 1, 1])),
        (((0.5,), (0.25,)), lambda x: (x / 255 - 0.5) * 4),
        (
            fd.Normalize((9, 8, 7), (2, 2, 2), max_value=255),
            lambda x: functional.normalize(x.float(), [9, 8, 7], [2] * 3),
        ),
    ],
)
def test_padding_is_zero_after_normalisation(roidb, normalize, formula):
    raw, batch = (batches(fd.RoiSampler(roidb, scales=90, pad_multiple=32, normalize=n))[0] for n in (None, normalize))
    assert raw.images.dtype == torch.uint8
    assert batch.images.shape[2] % 32 == batch.images.shape[3] % 32 == 0
    for source, image, (height, width) in zip(raw.images, batch.images, batch.image_sizes):
        torch.testing.assert_close(image[:, :height, :width], formula(source)[:, :height, :width], atol=1e-4, rtol=0)
        assert not image[:, height:].any() and not image[:, :, width:].any()


def test_means_on_the_wrong_scale_are_refused():
    with pytest.raises(ValueError, match="max_value=255"):
        fd.Normalize((123.7, 116.3, 103.5), (58, 57, 57))


def filtered_png(pixels, kinds):
    """A PNG whose rows take those kinds of filter in turn, by the specification's own formulas."""
    height, width, step = pixels.shape
    padded = np.pad(pixels.astype(int), ((1, 0), (1, 0), (0, 0)))
    left, above, corner = padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]
    neighbours = np.stack([left, above, corner])
    nearest = np.choose(np.abs(neighbours - (left + above - corner)).argmin(axis=0), neighbours)
    guesses = 0 * left, left, above, (left + above) // 2, nearest, 0 * left
    rows = [
        bytes([kind]) + (pixels[y] - guesses[kind][y]).astype(np.uint8).tobytes()
        for y, kind in zip(range(height), cycle(kinds))
    ]
    header = struct.pack(">II5B", width, height, 8, {1: 0, 3: 2, 4: 6}[step], 0, 0, 0)
    packed = zlib.compress(b"".join(rows))
    chunks = b"IHDR" + header, b"IDAT" + packed[:9], b"IDAT" + packed[9:], b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(own) - 4) + own + struct.pack(">I", zlib.crc32(own)) for own in chunks
    )


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("most", [6, 256])  # few levels make ties
def test_every_png_filter_is_undone(channels, most):
    pixels = np.random.default_rng(0).integers(0, most, (60, 67, channels), np.uint8)
    for first in range(5):
        data = filtered_png(pixels, np.roll(range(5), first))
        np.testing.assert_array_equal(np.atleast_3d(Image.open(io.BytesIO(data))), pixels)
        np.testing.assert_array_equal(png.decode(data), pixels[..., :3])
    changed = data[:99] + bytes([data[99] ^ 1]) + data[100:]
    assert [png.decode(bad) for bad in (data[:-20], changed, filtered_png(pixels, [5]))] == [None] * 3
