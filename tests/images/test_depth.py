"""Deep, multi-band, transparent, padded and lossless images."""

import io
import json
import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from support import NOISE, batches, blank, encoded, pixels_of, turned, write

import frcnn_data as fd
from frcnn_data.cli.main import main

RAMP = np.linspace(0, 1, 96 * 128).reshape(96, 128)


def tiff(samples, **options):
    tifffile.imwrite(buffer := io.BytesIO(), samples, **options)
    return buffer.getvalue()


def png16(samples):
    return encoded(np.rint(samples).astype(np.uint16), "PNG")


@pytest.fixture
def folder_of(tmp_path):
    def folder_of(files, name="set", **settings):
        for file, data in files.items():
            write(tmp_path / name / file, data)
        return fd.build_roidb(images=tmp_path / name, out=tmp_path / f"{name}-store", **settings)

    return folder_of


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_the_fewest_bits_that_hold_the_samples_span_black_to_white(folder_of, bits):
    roidb = folder_of({"a.png": png16(RAMP * (2**bits - 1))})
    assert roidb.levels == (0, 2**bits - 1)
    assert np.abs(pixels_of(roidb)[..., 0] - RAMP * 255).max() < 0.7


def test_one_range_serves_the_whole_set_and_hot_pixels_do_not_widen_it(folder_of):
    bright = RAMP * 4000
    bright[0, 0] = 65535
    roidb = folder_of({"a.png": png16(np.full((96, 128), 200)), "b.png": png16(bright)})
    assert roidb.levels == (0, 4095)
    assert np.unique(pixels_of(roidb)).tolist() == [12]


@pytest.mark.parametrize(("dtype", "low", "high"), [("int16", -1000, 3000), ("float32", 0, 1), ("float32", 270, 330)])
def test_signed_and_float_samples_use_their_span(folder_of, dtype, low, high):
    pixels = pixels_of(folder_of({"a.tif": tiff((low + RAMP * (high - low)).astype(dtype))}))
    assert np.abs(pixels[..., 0] - RAMP * 255).max() < 1.5


@pytest.mark.parametrize(
    ("dtype", "bits", "low", "high"), [("u2", 12, 0, 4095), ("u2", 16, 0, 4095), ("i2", 16, -999, 999)]
)
def test_deep_colour_jpeg_2000(folder_of, dtype, bits, low, high):
    shares = np.dstack([RAMP, 1 - RAMP, RAMP**2])
    samples = np.rint(low + shares * (high - low)).astype(dtype)
    data = imagecodecs.jpeg2k_encode(samples, bitspersample=bits, codecformat="jp2", reversible=True, level=0)
    assert np.abs(pixels_of(folder_of({"a.jp2": bytes(data)})) - shares * 255).max() < 1


def test_a_maps_gaps_do_not_count_in_its_range(folder_of):
    samples = RAMP.astype(np.float32)
    samples[40:50] = np.finfo(np.float32).min
    assert folder_of({"a.tif": tiff(samples, extratags=[(42113, "s", 0, "-3.40282e+38")])}).levels == (0, 1)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "TIFF", "JPEG2000"])
def test_bands_applies_to_every_format(folder_of, format):
    files = {"a.png": encoded(Image.new("RGB", (16, 16), (200, 100, 50)), format)}
    np.testing.assert_allclose(pixels_of(folder_of(files, bands=(2, 1, 0)))[0, 0], [50, 100, 200], atol=2)


def test_a_format_that_states_its_range_is_believed(folder_of):
    data = b"P5 2 1 1000 " + struct.pack(">2H", 200, 1000)
    assert pixels_of(folder_of({"a.pgm": data}))[0, :, 0].tolist() == [51, 255]


def test_evaluation_takes_trainings_levels_and_levels_overrides(folder_of):
    train = folder_of({"a.png": png16(RAMP * 4095)})
    val = folder_of({"a.png": png16(np.full((9, 9), 1000))}, "val")
    description = json.loads(json.dumps(fd.ImageSampler(train).describe()))
    assert (pixels_of(val).max(), pixels_of(val, like=description).max()) == (249, 62)
    assert pixels_of(folder_of({}, "val", levels=(500, 1500))).max() in (127, 128)


def test_check_counts_the_images_that_levels_clip(folder_of, tmp_path, capsys):
    folder_of({"a.png": png16(RAMP * 4095), "b.png": png16(RAMP * 900)})
    assert main(["check", f"--images={tmp_path}/set", "train.levels=[0, 1000]"]) == 0
    assert "images that levels=(0, 1000) clips: 1" in capsys.readouterr().out


def test_labelled_images_are_levelled_too(tmp_path):
    write(tmp_path / "bone/a.png", png16(RAMP * 4095))
    assert fd.ImageFolder(tmp_path, gray=True).index([0])[0].max() == 255


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiffs_alpha_is_dropped(folder_of, dtype):
    samples = np.tile(np.array([200, 100, 50, 20], dtype), (9, 9, 1))
    data = tiff(samples, photometric="rgb", extrasamples=["unassalpha"])
    assert pixels_of(folder_of({"a.tif": data}))[0, 0].tolist() == [200, 100, 50]


@pytest.mark.parametrize("planarconfig", ["contig", "separate", None])
def test_bands_chooses_among_many_and_the_error_says_so(folder_of, planarconfig):
    planes = np.arange(10, 60, 10, dtype=np.uint8)[:, None, None] * np.ones((9, 11), np.uint8)
    samples = planes.transpose(1, 2, 0) if planarconfig == "contig" else planes
    files = {"a.tif": tiff(samples, photometric="minisblack", planarconfig=planarconfig)}
    with pytest.raises(fd.DataError, match=r"a\.tif.*bands="):
        pixels_of(folder_of(files))
    pixels = pixels_of(folder_of(files, bands=(4, 0, 2)))
    assert (pixels.shape, pixels[0, 0].tolist()) == ((9, 11, 3), [50, 10, 30])


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("padding", [b"\0" * 90, b"\xff\0" * 45])
def test_padding_in_a_scan_is_read_but_other_strays_are_damage(folder_of, options, padding):
    data = encoded(NOISE, **options)
    at = data.index(b"\xff\xd2", data.index(b"\xff\xda")) if options else len(data) - 2
    clean = pixels_of(folder_of({"a.jpg": data}))
    assert (pixels_of(folder_of({"a.jpg": data[:at] + padding + data[at:]})) == clean).all()
    with pytest.raises(fd.ImageError, match="damaged"):
        pixels_of(folder_of({"a.jpg": data[:at] + b"stray" * 18 + data[at:]}))


def test_a_lossless_jpeg_shrinks(folder_of):
    frame = b"\xff\xc3" + struct.pack(">HBHHB", 11, 8, 256, 256, 1) + b"\1\x11\0"
    table = b"\xff\xc4\0\x14\0\1" + bytes(16)
    scan = b"\xff\xda\0\x08\1\1\0\1\0\0" + bytes(256 * 256 // 8)  # every difference is 0, so all is mid-grey
    pixels = pixels_of(folder_of({"a.jpg": b"\xff\xd8" + frame + table + scan + b"\xff\xd9"}), scales=32)
    assert (pixels.shape, np.unique(pixels).tolist()) == ((32, 32, 3), [128])


def test_exif_after_a_pngs_pixels_turns_it(folder_of):
    chunk = b"eXIf" + turned(6).tobytes()[6:]
    data = encoded(NOISE, "PNG")
    data = data[:-12] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[-12:]
    assert (pixels_of(folder_of({"a.png": data})) == np.rot90(NOISE, -1)).all()


def test_heic_is_read_upright(folder_of):
    import pillow_heif

    picture = Image.fromarray(np.repeat(np.uint8(RAMP * 255)[..., None], 3, axis=2))
    pillow_heif.from_pillow(picture).save(buffer := io.BytesIO(), quality=95, exif=turned(6).tobytes())
    assert np.abs(pixels_of(folder_of({"a.heic": buffer.getvalue()})) - np.rot90(picture, -1).astype(int)).mean() < 2


def test_heic_names_its_extra(folder_of, monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    with pytest.raises(fd.DataError, match=r"a\.heic.*`heic` extra"):
        folder_of({"a.heic": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"})


def test_no_scales_keeps_a_large_photo_unless_max_size_is_given(tmp_path):
    blank(tmp_path / "set/a.jpg", (1500, 300))
    roidb = fd.build_roidb(images=tmp_path / "set", out=tmp_path / "store")
    assert batches(fd.ImageSampler(roidb, scales=None))[0].image_sizes == [(300, 1500)]
    assert batches(fd.ImageSampler(roidb, scales=None, max_size=1000))[0].image_sizes == [(200, 1000)]


@pytest.mark.parametrize(
    "name",
    ["pillow/frozenpond.mpo", "pillow/hopper.avif", "pillow/pil_sample_cmyk.jpg", "libjpeg_turbo/testimgari.jpg"],
)
def test_real_files_look_as_they_do_in_pillow(real, folder_of, name):
    path = real / "exports" / name
    expected = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), float)
    assert np.abs(pixels_of(folder_of({path.name: path.read_bytes()})) - expected).mean() < 1.5


@pytest.mark.parametrize("name", ["16bit.cropped.tif", "12bit.cropped.tif", "16_bit_noise.tif", "10ct_32bit_128.tiff"])
def test_real_deep_files_keep_their_picture(real, folder_of, name):
    path = real / "exports/pillow" / name
    pixels = pixels_of(folder_of({name: path.read_bytes()}))[..., 0]
    assert pixels.max() > 25
    assert np.corrcoef(pixels.ravel(), np.asarray(Image.open(path), float).ravel())[0, 1] > 0.98


def test_a_12_bit_jpeg_is_unsupported_not_damaged(folder_of):
    data = encoded(NOISE).replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c")
    with pytest.raises(fd.DataError, match="12-bit JPEG, which is unsupported"):
        folder_of({"a.jpg": data})
