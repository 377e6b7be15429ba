"""Zips and tars, read in place, give what their folders give."""

import gc
import gzip
import io
import json
import pickle
import shutil
import tarfile
import zipfile

import pytest
from support import NOISE, batches, blank, brightest, coco_listing, contents, encoded, packed, pixels_of, stream, write

import frcnn_data as fd
from frcnn_data.cli.main import main
from frcnn_data.sources import archives, members

KINDS = ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"]


def files_under(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def records(roidb):
    return [(r.image_id, r.width, r.gt_boxes.tolist(), r.gt_labels.tolist()) for r in roidb], roidb.class_names


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("prefix", ["", "photos/train/"])
def test_images_in_an_archive_give_the_same_stream_and_state(sources, roidb, tmp_path, name, prefix):
    archive = packed(sources["images"], tmp_path / name, prefix)
    found = fd.build_roidb(**sources | {"images": archive}, masks=True, out=tmp_path / "store")
    assert stream(found, workers=2) == stream(roidb)
    assert found.fingerprint == roidb.fingerprint
    assert found[0].path == f"{archive}/{prefix}1.png"
    assert (
        stream(pickle.loads(pickle.dumps(found))) == stream(fd.open_roidb(roidb.path, images=archive)) == stream(roidb)
    )
    assert files_under(tmp_path) - files_under(tmp_path / "store") == {archive}


@pytest.mark.parametrize(
    "pattern", ["part-*.tar", "part-{00..02}.tar", "{part-00,part-01,part-02}.tar", "*/../part-0*.tar"]
)
def test_a_pattern_joins_shards(sources, roidb, tmp_path, pattern):
    files = sorted(sources["images"].iterdir())
    for number in range(3):
        packed(sources["images"], tmp_path / f"[x]/part-0{number}.tar", files=files[number::3])
    assert stream(fd.build_roidb(**sources | {"images": tmp_path / "[x]" / pattern}, out=tmp_path / "store")) == stream(
        roidb
    )


def test_a_missing_shard_and_a_name_in_two_are_errors(sources, tmp_path):
    for number in range(2):
        packed(sources["images"], tmp_path / f"{number}.zip")
    for pattern, message in [
        ("{0..2}.zip", "2.zip does not exist"),
        ("x*.zip", "fits no file"),
        ("*.zip", "1.png is in both .*0.zip and .*1.zip"),
    ]:
        for annotations in (None, sources["annotations"]):
            with pytest.raises(fd.DataError, match=message):
                fd.build_roidb(annotations, tmp_path / pattern, out=tmp_path / "store")


def test_annotations_and_proposals_are_read_inside_an_archive(sources, roidb, tmp_path):
    archive = packed(sources["images"].parent, tmp_path / "all.zip", "set/")
    inside = {"annotations": archive / "set/coco.json", "proposals": archive / "set/proposals.pkl"}
    assert stream(fd.build_roidb(**inside, out=tmp_path / "store")) == stream(roidb)


def test_cocos_own_zips(real, tmp_path):
    coco = real / "coco100"
    annotations = packed(coco / "annotations", tmp_path / "annotations_trainval2017.zip", "annotations/")
    images = packed(coco / "val2017", tmp_path / "val2017.zip", "val2017/")
    found = fd.build_roidb(annotations, images, split="val2017", out=tmp_path / "a")
    expected = fd.build_roidb(coco / "annotations/instances_val2017.json", coco / "val2017", out=tmp_path / "b")
    assert found.fingerprint == expected.fingerprint
    assert stream(found[:6]) == stream(expected[:6])


@pytest.mark.parametrize("name", ["export.zip", "export.tar.gz"])
@pytest.mark.parametrize("prefix", ["", "My export/"])
def test_a_tools_whole_export(real, tmp_path, name, prefix):
    exports = [
        (real / "bccd", "test"),
        (real / "yolo16", "train"),
        *((top, "train") for top in (real / "exports/cvat_yolo").iterdir() if top.is_dir()),
    ]
    exports += [(top, "valid") for top in (real / "exports/roboflow").iterdir() if top.is_dir()]
    for folder, split in exports:
        expected = fd.build_roidb(folder, split=split, out=tmp_path / "plain")
        found = fd.build_roidb(packed(folder, tmp_path / name, prefix), split=split, out=tmp_path / "packed")
        assert records(found) == records(expected), folder
        assert (pixels_of(found) == pixels_of(expected)).all()


def test_an_archive_is_indexed_once_and_again_when_it_changes(own_sources, tmp_path, monkeypatch):
    indexed, write_index = [], archives.write_index
    monkeypatch.setattr(archives, "write_index", lambda *words, **more: indexed.append(write_index(*words, **more)))
    archive = packed(own_sources["images"], tmp_path / "a.tar.gz")
    first = fd.build_roidb(images=archive, out=tmp_path / "store")
    stream(fd.build_roidb(images=archive, out=tmp_path / "store"), workers=3)
    assert len(fd.build_roidb(images=archive, split="[:3]", out=tmp_path / "store")) == 3
    assert len(indexed) == 1
    blank(own_sources["images"] / "new.png")
    packed(own_sources["images"], archive)
    assert len(fd.build_roidb(images=archive, out=tmp_path / "store")) == len(first) + 1


def test_what_was_unpacked_outlasts_its_archive_and_goes_with_its_last_use(sources, roidb, tmp_path):
    archive = packed(sources["images"], tmp_path / "a.tar.gz")
    fd.build_roidb(**sources | {"images": archive}, out=tmp_path / "store")
    archive.unlink()
    assert stream(fd.open_roidb(tmp_path / "store")) == stream(roidb)
    gc.collect()
    fd.build_roidb(**sources, out=tmp_path / "store")
    assert not list((tmp_path / "store/archives").iterdir())


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_an_archive_that_is_replaced_in_use_is_never_read_at_old_offsets(own_sources, tmp_path, name):
    roidb = fd.build_roidb(
        **own_sources | {"images": packed(own_sources["images"], tmp_path / name)}, out=tmp_path / "store"
    )
    expected = stream(roidb)
    packed(own_sources["images"], tmp_path / name, files=sorted(own_sources["images"].iterdir())[::-1])
    assert stream(roidb) == expected
    (tmp_path / name).unlink()
    with pytest.raises(fd.SourceError, match=f"{name} does not exist"):
        stream(roidb, unreadable="replace")


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_members_names_never_lead_out(tmp_path, name):
    names = [
        "../../up.png",
        f"{tmp_path}/absolute.png",
        "a\\..\\..\\back.png",
        "./café.png",
        "__MACOSX/._a.png",
        ".hidden/b.png",
    ]
    archive, data = tmp_path / "deep" / name, encoded(NOISE, "PNG")
    archive.parent.mkdir()
    if name == "a.zip":
        with zipfile.ZipFile(archive, "w") as out:
            for member in names:
                out.writestr(zipfile.ZipInfo(member), data)
    else:
        with tarfile.open(archive, "w:gz" if name.endswith("gz") else "w") as out:
            for member in names:
                (info := tarfile.TarInfo(member)).size = len(data)
                out.addfile(info, io.BytesIO(data))
            (link := tarfile.TarInfo("outside.png")).type, link.linkname = (
                tarfile.SYMTYPE,
                str(blank(tmp_path / "secret.png")),
            )
            out.addfile(link)
    before = files_under(tmp_path)
    roidb = fd.build_roidb(images=archive, out=tmp_path / "deep/store")
    assert sorted(r.image_id.rpartition("/")[2] for r in roidb) == ["absolute", "back", "café", "up"]
    assert all((pixels_of(roidb[row:]) == NOISE).all() for row in range(4))
    assert files_under(tmp_path) - files_under(tmp_path / "deep/store") == before


def test_links_within_a_tar_and_unmarked_utf8_in_a_zip(tmp_path):
    first = blank(tmp_path / "in/a.png", colour="red")
    (tmp_path / "in/b.png").hardlink_to(first)
    (tmp_path / "in/c.png").symlink_to("a.png")
    roidb = fd.build_roidb(images=packed(tmp_path / "in", tmp_path / "a.tar"), out=tmp_path / "store")
    assert [pixels_of(roidb[row:])[0, 0].tolist() for row in range(3)] == [[255, 0, 0]] * 3
    archive = packed(tmp_path, tmp_path / "a.zip", files=[write(tmp_path / "xx.png", first.read_bytes())])
    archive.write_bytes(archive.read_bytes().replace(b"xx.png", "é.png".encode()))
    assert fd.build_roidb(images=archive, out=tmp_path / "store")[0].image_id == "é"


def test_a_zip_with_long_headers_and_large_members(tmp_path):
    noise = NOISE.repeat(3, axis=0) ^ NOISE.reshape(-1)[:288, None, None]
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as out:
        info = zipfile.ZipInfo("a.bmp")
        info.compress_type, info.extra = zipfile.ZIP_DEFLATED, b"\x99\x99\x00\x04" + bytes(1024)
        with out.open(info, "w", force_zip64=True) as member:
            member.write(encoded(noise, "BMP"))
    assert (pixels_of(fd.build_roidb(images=tmp_path / "a.zip", out=tmp_path / "store")) == noise).all()


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("kept", [0, 100, 1024, 0.5])
def test_an_archive_that_is_cut_short_is_refused(tmp_path, name, kept):
    for number in range(8):
        write(
            tmp_path / f"in/{number}.bmp",
            encoded(NOISE + number, "BMP")[:512] if kept == 1024 else encoded(NOISE + number, "BMP"),
        )
    data = packed(tmp_path / "in", tmp_path / name).read_bytes()
    write(tmp_path / name, data[: int(kept * len(data)) if kept < 1 else min(kept, len(data) - 9)])
    with pytest.raises(fd.DataError, match=f"{name} is a damaged or incomplete"):
        fd.build_roidb(images=tmp_path / name, out=tmp_path / "store")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_changed_byte_in_a_zip_makes_that_image_unreadable(tmp_path, method):
    write(tmp_path / "in/a.bmp", encoded(NOISE, "BMP"))
    data = bytearray(packed(tmp_path / "in", tmp_path / "a.zip", method=method).read_bytes())
    data[20_000] ^= 1
    roidb = fd.build_roidb(coco_listing(["a.bmp"], (128, 96)), write(tmp_path / "a.zip", data), out=tmp_path / "store")
    with pytest.raises(fd.ImageError, match="a.zip/a.bmp cannot be read: It is damaged"):
        pixels_of(roidb)


def test_what_cannot_be_read_in_place_is_named(sources, tmp_path, monkeypatch):
    with pytest.raises(fd.DataError, match="other than deflate"):
        fd.build_roidb(
            images=packed(sources["images"], tmp_path / "a.zip", method=zipfile.ZIP_LZMA), out=tmp_path / "store"
        )
    with pytest.raises(fd.DataError, match="Git LFS"):
        fd.build_roidb(
            images=write(tmp_path / "b.zip", "version https://git-lfs.github.com/spec/v1"), out=tmp_path / "store"
        )
    monkeypatch.setattr(members, "_FREE_BYTES", 1 << 20)
    with pytest.raises(fd.DataError, match="past the limit"):
        fd.build_roidb(images=write(tmp_path / "c.tar.gz", gzip.compress(bytes(1 << 26))), out=tmp_path / "store")
    assert sum(path.stat().st_size for path in files_under(tmp_path / "store")) < 1 << 16
    write(tmp_path / "in/a.json", b" " * (1 << 24) + b"{}")
    with pytest.raises(fd.DataError, match="past the limit"):
        fd.build_roidb(packed(tmp_path / "in", tmp_path / "d.zip") / "a.json", out=tmp_path / "store")


def test_a_folder_that_is_named_like_an_archive_is_a_folder(sources, roidb, tmp_path):
    shutil.copytree(sources["images"], tmp_path / "a.zip")
    assert stream(fd.build_roidb(**sources | {"images": tmp_path / "a.zip"}, out=tmp_path / "store")) == stream(roidb)


def test_a_damaged_index_is_built_again(sources, roidb, tmp_path):
    fd.build_roidb(**sources | {"images": packed(sources["images"], tmp_path / "a.tar.gz")}, out=tmp_path / "store")
    for name in ("rows.npy", "0.bin", "meta.json"):
        for file in tmp_path.glob(f"store/archives/*/*/{name}"):
            damaged = file.read_bytes()[:300] if name == "0.bin" else file.read_bytes()[:-9] + b"123456789"
            file.unlink()
            file.write_bytes(damaged)
        assert stream(fd.open_roidb(tmp_path / "store")) == stream(roidb)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_labelled_images_and_their_splits_and_statistics(class_folders, tmp_path, name):
    found, expected = fd.ImageFolder(packed(class_folders, tmp_path / name, "pets/")), fd.ImageFolder(class_folders)
    assert found.class_names == ["cat", "dog"]
    assert found.pixel_stats(out=tmp_path / "stats") == expected.pixel_stats()
    own, other = (fd.ShuffledSampler(data.split(0.7, 1)[0].transform(fd.Stretch(9)), 3) for data in (found, expected))
    assert own.fingerprint == other.fingerprint
    assert list(map(contents, batches(own, workers=1, processes="spawn"))) == list(map(contents, batches(other)))


def test_copies_within_an_archive_stay_on_one_side(tmp_path):
    for number in range(20):
        write(tmp_path / f"in/{number}.bmp", encoded(NOISE + number // 2, "BMP"))
    roidb = fd.build_roidb(images=packed(tmp_path / "in", tmp_path / "a.zip"), out=tmp_path / "store")
    first, second = ({int(record.image_id) // 2 for record in side} for side in roidb.split(0.5))
    assert (len(first), len(second), first & second) == (5, 5, set())


def test_the_commands_take_archives(sources, roidb, tmp_path, capsys):
    flags = [f"--annotations={sources['annotations']}", f"--images={packed(sources['images'], tmp_path / 'a.zip')}"]
    assert main(["propose", *flags, f"--out={tmp_path / 'made'}", "--method=support:brightest", "--name=x"]) == 0
    assert fd.generate_proposals(roidb, brightest, out=tmp_path / "made", name="x") == 0
    capsys.readouterr()
    assert main(["check", *flags, f"--proposals={packed(tmp_path / 'made', tmp_path / 'made.tar')}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["train"]["proposals_per_image"]["most"] == 1
    assert main(["precompute", *flags, f"--save-proposals={tmp_path / 'a.zip'}"]) == 1
    assert "is an input" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_chains_of_links_and_links_to_folders_count_as_they_do_on_disk(class_folders, tmp_path, name):
    top = shutil.copytree(class_folders, tmp_path / "pets")
    links = {"cat/l.png": "0.png", "cat/l2.png": "l.png", "puppy": "dog", "dog/up": "..", "cat/out.txt": "../../x"}
    archive = packed(top, tmp_path / name)
    with zipfile.ZipFile(archive, "a") if name == "a.zip" else tarfile.open(archive, "a") as out:
        for link, target in links.items():
            (top / link).symlink_to(target)
            if name == "a.tar":
                out.add(top / link, link)
            else:
                (info := zipfile.ZipInfo(link)).external_attr = 0o120777 << 16
                out.writestr(info, target)
    found, expected = (fd.ImageFolder(root).transform(fd.Stretch(5)) for root in (archive, top))
    assert (len(found), found.class_names) == (15, ["cat", "dog", "puppy"])
    assert (found.index(range(15))[0] == expected.index(range(15))[0]).all()


def test_a_build_never_takes_what_was_unpacked_for_a_missing_shard(sources, tmp_path):
    files = sorted(sources["images"].iterdir())
    shards = [packed(sources["images"], tmp_path / f"{number}.tar.gz", files=files[number::2]) for number in range(2)]
    fd.build_roidb(images=tmp_path / "{0..1}.tar.gz", out=tmp_path / "store")
    for shard in shards:
        shard.unlink()
        with pytest.raises(fd.DataError, match="0.tar.gz does not exist"):
            fd.build_roidb(images=tmp_path / "{0..1}.tar.gz", out=tmp_path / "store")
