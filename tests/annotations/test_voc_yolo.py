import json
import shutil

import numpy as np
import pytest
from support import blank, counted

import frcnn_data as fd


def voc_object(name, box, extra=""):
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box))
    return f"<object>{extra}<name>{name}</name><bndbox>{corners}</bndbox></object>"


CAT = f"<annotation>{voc_object('cat', (11, 21, 40, 60))}</annotation>"


@pytest.fixture
def voc(tmp_path):
    def build(text, **settings):
        blank(tmp_path / "voc/a.jpg")
        (tmp_path / "voc/a.xml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return fd.build_roidb(tmp_path / "voc", out=tmp_path / "out", **settings)

    return build


@pytest.fixture
def yolo(tmp_path):
    def build(rows, yaml="train: images/train\nnames: [no, 010]", **settings):
        blank(tmp_path / "images/train/a.jpg", (200, 100))
        (tmp_path / "labels/train").mkdir(parents=True, exist_ok=True)
        (tmp_path / "labels/train/a.txt").write_text(rows, newline="")
        (tmp_path / "data.yaml").write_text(yaml)
        return fd.build_roidb(tmp_path / "data.yaml", out=tmp_path / "out", **settings)

    return build


def test_voc_conventions(voc):
    part = voc_object("head", (1, 1, 5, 5)).replace("object", "part")
    objects = voc_object("Cat", (0, 21.5, 101, 60), part) + voc_object(
        "a &amp; é", (40, 60, 11, 21), "<difficult>1</difficult>"
    )
    roidb = voc(f"<annotation><filename>x.jpg</filename><size><width>0</width></size>{objects}</annotation>")
    assert (roidb.class_names[1:], roidb[0].image_id, roidb[0].width) == (["Cat", "a & é"], "a", 100)
    assert (roidb[0].gt_boxes.tolist(), roidb[0].ignored_boxes.tolist()) == ([[0, 20.5, 100, 60]], [[10, 20, 40, 60]])
    assert voc(CAT, voc_base=0)[0].gt_boxes.tolist() == [[11, 21, 40, 60]]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CAT.replace("><", ">\r\n\t<"),
        '\n<?xml version="1.0"?>\n' + CAT.replace("<annotation>", "<annotation verified='a>b' x=\"'\"><pose/>"),
        CAT.replace("<name>", f"<!-- {voc_object('dog', (1, 1, 9, 9))} --><name>").replace("cat", "<![CDATA[cat]]>"),
        CAT.replace(">11<", "> 11 <").replace("cat", "\n cat "),
        CAT.encode("utf-16"),
        ('<?xml version="1.0" encoding="latin1"?>' + CAT.replace("<object>", "<path>é</path><object>")).encode(
            "latin1"
        ),
    ],
)
def test_voc_as_people_save_it(voc, text):
    roidb = voc(text)
    assert (roidb.class_names[1:], roidb[0].gt_boxes.tolist()) == (["cat"], [[10, 20, 40, 60]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CAT[:-5], "not valid XML"),
        (CAT + CAT, "not valid XML"),
        ("", "not valid XML"),
        (CAT.replace("11", "eleven"), "eleven"),
        (CAT.replace("<name>cat</name>", ""), "needs a name"),
        ("<annotations/>", "not a Pascal VOC file"),
        ('<!DOCTYPE a [<!ENTITY x "y">]>' + CAT, "entities"),
        ("<annotation>" + "<a>" * 5000 + "</a>" * 5000 + "</annotation>", "nested"),
    ],
    ids=range(8),
)
def test_bad_voc_is_an_error_that_names_the_file(voc, text, message):
    with pytest.raises(fd.DataError, match=rf"a\.xml.*{message}"):
        voc(text)


def test_voc_splits(tmp_path):
    (tmp_path / "Annotations").mkdir()
    (lists := tmp_path / "ImageSets/Main").mkdir(parents=True)
    for id in ("2007_01", "b c", "000005"):
        blank(tmp_path / f"JPEGImages/{id}.JPG")
        (tmp_path / f"Annotations/{id}.xml").write_text(CAT)
    (lists / "train.txt").write_bytes(b"\xef\xbb\xbfb c\r\n\r\n000005 -1\r\n")
    roidb = fd.build_roidb(tmp_path, proposals={5: [[1, 1, 9, 9]], "b c": []}, split="train", out=tmp_path / "out")
    assert [(record.image_id, len(record.proposals)) for record in roidb] == [("b c", 0), ("000005", 1)]
    with pytest.raises(ValueError, match="Did you mean 'train'"):
        fd.build_roidb(tmp_path, split="trian", out=tmp_path / "out")


def test_yolo_rows(yolo, tmp_path):
    blank(tmp_path / "images/train/unlabelled.png")
    roidb = yolo("\ufeff1 0.5 0.5 0.2 0.4\r\n\r\n0.0\t0.1 0.1 0.3 0.1 0.2 0.5 \r\n", masks=True)
    assert (roidb.class_names[1:], roidb.category_ids[1:], roidb[0].gt_labels.tolist()) == (
        ["no", "010"],
        [0, 1],
        [2, 1],
    )
    np.testing.assert_allclose(roidb[0].gt_boxes, [[80, 30, 120, 70], [20, 10, 60, 50]])
    assert (len(roidb[1].gt_boxes), counted(roidb)["objects without a mask"]) == (0, 1)
    posed = yolo("0 0.5 0.5 0.2 0.4 0.1 0.1 0.9 0.9", "train: images/train\nnames: {0: a}\nkpt_shape: [2, 2]")
    np.testing.assert_allclose(posed[0].gt_boxes, [[80, 30, 120, 70]])


@pytest.mark.parametrize(
    "where", ["train: ../images/train", "train: [images/train]", "train: list.txt", "path: /gone\ntrain: images/train"]
)
def test_yolo_layouts(yolo, tmp_path, where):
    (tmp_path / "list.txt").write_text("./images/train/a.jpg\n")
    assert len(yolo("0 .5 .5 .2 .4", f"{where}\nnames: [a]\ndownload: exit()", split="train")[0].gt_boxes) == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [("7 .5 .5 .1 .1", "class"), ("0 50 50 10 10", "pixels"), ("0 0,5 0,5 0,1 0,1", "neither"), ("0 .5", "neither")],
)
def test_bad_yolo_names_the_line(yolo, row, message):
    with pytest.raises(fd.DataError, match=rf"a\.txt, line 2: .*{message}"):
        yolo(f"0 .5 .5 .1 .1\n{row}")


def test_a_new_label_file_rebuilds(yolo, tmp_path):
    blank(tmp_path / "images/train/b.jpg")
    assert yolo("").object_counts.tolist() == [0, 0]
    (tmp_path / "labels/train/b.txt").write_text("0 .5 .5 .1 .1")
    assert yolo("").object_counts.tolist() == [0, 1]


def test_formats_concatenate_by_class_name(voc, sources, tmp_path):
    voc(CAT.replace("cat", "blue"))
    roidb = fd.build_roidb([sources["annotations"], tmp_path / "voc"], [sources["images"], None], out=tmp_path / "both")
    assert (roidb.class_names[1:], roidb[7].gt_labels.tolist(), roidb[7].path) == (
        ["red", "green", "blue"],
        [3],
        str(tmp_path / "voc/a.jpg"),
    )


@pytest.mark.parametrize("data", ["roidb", "coco"])
def test_each_annotation_format_gives_the_same_roidb(request, data, tmp_path):
    roidb = request.getfixturevalue(data)
    names = roidb.class_names
    for folder in ("images", "labels", "xml"):
        (tmp_path / folder).mkdir()
    for number, r in enumerate(roidb):
        shutil.copyfile(r.path, tmp_path / f"images/{number:03}.jpg")
        rows = list(zip(r.gt_labels, r.gt_boxes.astype(float)))
        objects = "".join(voc_object(names[label], box + [1, 1, 0, 0]) for label, box in rows)
        (tmp_path / f"xml/{number:03}.xml").write_text(f"<annotation>{objects}</annotation>")
        size = np.array([r.width, r.height])
        lines = [[label - 1, *(box[:2] + box[2:]) / 2 / size, *(box[2:] - box[:2]) / size] for label, box in rows]
        (tmp_path / f"labels/{number:03}.txt").write_text("\n".join(" ".join(map(str, line)) for line in lines))
    (tmp_path / "data.yaml").write_text(json.dumps({"train": "images", "names": names[1:]}))
    for annotations, images in (
        (tmp_path / "xml", tmp_path / "images"),
        (tmp_path / "data.yaml", None),
        (roidb.to_coco(), roidb.columns.roots[0]),
    ):
        for got, expected in zip(
            fd.build_roidb(annotations, images, classes=names, out=tmp_path / "out"), roidb, strict=True
        ):
            assert (got.width, got.height, got.gt_labels.tolist()) == (
                expected.width,
                expected.height,
                expected.gt_labels.tolist(),
            )
            np.testing.assert_allclose(got.gt_boxes, expected.gt_boxes, atol=1e-4)


def test_real_voc_and_yolo(real, tmp_path):
    cells = fd.build_roidb(real / "bccd", out=tmp_path)
    assert (len(cells), cells.object_counts.sum(), cells.class_names[1:]) == (364, 4888, ["Platelets", "RBC", "WBC"])
    assert cells[0].gt_boxes[0].tolist() == [259, 176, 491, 376]
    assert counted(fd.build_roidb(real / "bccd", voc_base=0, out=tmp_path)) == {"objects with an empty box, dropped": 2}
    photos = fd.build_roidb(real / "yolo16/data.yaml", split="train", out=tmp_path)
    assert (len(photos), photos.class_names[photos[0].gt_labels[0]]) == (16, "bowl")
    np.testing.assert_allclose(photos[0].gt_boxes[0], [1.08, 187.69, 612.67, 473.53], atol=0.01)


def test_a_yolo_image_listed_in_another_case_keeps_its_boxes(yolo, tmp_path):
    (tmp_path / "list.txt").write_text("images/train/a.JPG\n")
    np.testing.assert_allclose(yolo("0 .5 .5 .2 .4", "train: list.txt\nnames: [a]")[0].gt_boxes, [[80, 30, 120, 70]])


def test_a_yolo_split_without_labels_is_counted(yolo, tmp_path):
    blank(tmp_path / "other/a.jpg")
    assert list(counted(yolo("", "train: other\nnames: [a]")).values()) == [1, 1]
