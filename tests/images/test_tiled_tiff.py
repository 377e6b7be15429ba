"""Tiled TIFFs, read by region."""

import json

import numpy as np
import pytest
import tifffile
from support import batches, coco_listing, contents, packed, peak_megabytes, write

import frcnn_data as fd
from frcnn_data.sources.local import Local

RNG = np.random.default_rng(0)
RGB, DEEP = RNG.integers(0, 256, (150, 203, 3), np.uint8), RNG.integers(0, 4096, (150, 203, 5), np.uint16)
SIDE = 20_000


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr("frcnn_data.images.tiled.LARGE", 0)


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, read = [], Local.read

    def counted(*words, **options):
        sizes.append(len((content := read(*words, **options)).data))
        return content

    monkeypatch.setattr(Local, "read", counted)
    return sizes


def tiles_of(roidb, **settings):
    return batches(fd.ImageSampler(roidb, tiles=fd.Tiles(64), normalize=None, images_per_batch=99), **settings)[0]


def roidb_of(folder, images=None, **settings):
    return fd.build_roidb(coco_listing(["a.tif"], (203, 150)), images or folder, out=folder / "store", **settings)


@pytest.mark.parametrize(
    ("values", "options", "bands"),
    [
        (RGB, {}, None),
        (RGB, {"compression": "zlib", "predictor": True, "bigtiff": True}, None),
        (RGB, {"compression": "lzw", "byteorder": ">"}, (2, 1, 0)),
        (RGB, {"compression": "jpeg"}, None),
        (RGB.transpose(2, 0, 1), {"planarconfig": "separate", "photometric": "rgb"}, None),
        (RGB[..., 0], {"photometric": "miniswhite"}, None),
        (DEEP, {"photometric": "minisblack", "planarconfig": "contig", "byteorder": ">"}, (4, 0, 2)),
        (DEEP.transpose(2, 0, 1), {"photometric": "minisblack", "compression": "zstd"}, (4, 0, 2)),
        (DEEP[..., 0].astype(np.float32), {}, None),
    ],
)
def test_regions_are_those_of_the_whole_picture(tmp_path, all_are_large, values, options, bands):
    tifffile.imwrite(tmp_path / "a.tif", values, tile=(32, 48), **options)
    roidb = roidb_of(tmp_path, bands=bands)
    assert roidb.image_file(0).tiled_tiff()
    whole = tifffile.imread(tmp_path / "a.tif") if options.get("compression") == "jpeg" else roidb.image(0)
    batch = tiles_of(roidb, workers=2)
    for image, (left, top, right, bottom) in zip(batch.images, batch.tiles):
        np.testing.assert_array_equal(image.permute(1, 2, 0), whole[top:bottom, left:right])


def test_a_tile_reads_only_its_own_chunks(tmp_path, all_are_large, bytes_read):
    tifffile.imwrite(tmp_path / "a.tif", RGB, tile=(32, 32))
    roidb = roidb_of(tmp_path)
    assert roidb.image_file(0).tiled_tiff()
    bytes_read.clear()
    next(iter(fd.Loader(fd.ImageSampler(roidb, tiles=fd.Tiles(64), images_per_batch=1), workers=0)))
    assert sum(bytes_read) == pytest.approx(64 * 64 * 3, abs=9)


def test_from_a_server_an_archive_and_after_a_change(tmp_path, all_are_large, web):
    (folder := tmp_path / "images").mkdir()
    tifffile.imwrite(folder / "a.tif", RGB, tile=(32, 32), compression="zlib")
    expected = contents(tiles_of(roidb := roidb_of(tmp_path, folder)))
    for place in (f"{web.url}/images", packed(folder, tmp_path / "all.tar"), packed(folder, tmp_path / "all.zip")):
        assert contents(tiles_of(fd.open_roidb(roidb.path, images=place))) == expected
    tifffile.imwrite(folder / "a.tif", 255 - RGB, tile=(64, 16))
    np.testing.assert_array_equal(tiles_of(roidb).images[0].permute(1, 2, 0), 255 - RGB[:64, :64])
    tifffile.imwrite(folder / "a.tif", RGB)  # in strips, so it is decoded whole
    assert contents(tiles_of(roidb)) == expected


@pytest.mark.parametrize("fault", ["cut short", "resized", "missing"])
def test_a_bad_file_is_named(tmp_path, all_are_large, fault):
    tifffile.imwrite(path := tmp_path / "a.tif", RGB, tile=(32, 32), compression="zlib")
    roidb, data = roidb_of(tmp_path), path.read_bytes()
    path.unlink()
    if fault == "cut short":
        write(path, data[: len(data) // 2])
    elif fault == "resized":
        tifffile.imwrite(path, RGB[:99], tile=(32, 32))
    with pytest.raises(fd.ImageError, match="a.tif (is a damaged TIFF|is 203x99|cannot be read)"):
        tiles_of(roidb)


def write_sparse(path, side, white_chunk):
    """It is black but for one chunk of 512 pixels. Nearly all the others are left out."""
    count = (-(-side // 512)) ** 2
    chunks = (
        np.full((512, 512, 3), 255 * (at > 0), np.uint8) if at in (0, white_chunk) else None for at in range(count)
    )
    tifffile.imwrite(path, chunks, shape=(side, side, 3), dtype=np.uint8, tile=(512, 512), compression="zlib")


def test_a_scene_of_400_megapixels(tmp_path, cli):
    (tmp_path / "images").mkdir()
    write_sparse(tmp_path / "images/a.tif", SIDE, 40 * 38 + 38)
    low, high = 38 * 512, 39 * 512
    dataset = coco_listing(["a.tif"], (0, 0))
    dataset["annotations"][0] |= {
        "bbox": [low, low, 512, 512],
        "segmentation": [[low, low, high, low, high, high, low, high]],
    }
    sources = {"annotations": write(tmp_path / "coco.json", json.dumps(dataset)), "images": tmp_path / "images"}
    roidb = fd.build_roidb(**sources, masks=True, out=tmp_path / "store")
    assert roidb.size(0) == (SIDE, SIDE)
    settings = {"tiles": fd.Tiles(640, background=0), "normalize": None, "targets": fd.InstanceMasks()}
    sampler = fd.ImageSampler(roidb, train=True, steps_per_epoch=2, **settings)
    for batch in batches(sampler):
        assert (batch.images[0, 0] > 0).equal(batch.gt_masks[0][0]) and batch.gt_masks[0].sum() == 512**2
    results = batch.coco_results([found | {"scores": [1]} for found in fd.to_torchvision(batch)[1]][:1] * 2)[:1]
    assert fd.evaluate(roidb, results, "segm").ap == pytest.approx(1)
    assert peak_megabytes(lambda: batches(sampler)) < 30
    first = next(fd.make_batches(roidb.paths[0], sampler))
    assert first.tiles == [(0, 0, 640, 640), (512, 0, 1152, 640)]
    shrunk = batches(fd.ImageSampler(roidb, scales=SIDE // 32, normalize=None))[0].images[0, 0]
    assert shrunk[low // 32 + 1 : high // 32 - 1, low // 32 + 1 : high // 32 - 1].min() == 255
    assert shrunk.sum() / 255 == pytest.approx(16**2, rel=0.02)
    assert peak_megabytes(lambda: cli("report", **sources, to=tmp_path / "report.html")) < 200


def test_past_the_limits(tmp_path):
    write_sparse(tmp_path / "a.tif", 22_400, 0)
    with pytest.raises(fd.DataError, match="a.tif is 22400x22400, .* or 500,000,000 for a tiled TIFF"):
        fd.build_roidb(coco_listing(["a.tif"], (0, 0)), tmp_path, out=tmp_path / "store")
    write(tmp_path / "a.png", b"stand-in")
    with pytest.raises(fd.DataError, match="a.png is said to be past the limit .* for a tiled TIFF"):
        fd.build_roidb(coco_listing(["a.png"], (SIDE, SIDE)), tmp_path, out=tmp_path / "store")
