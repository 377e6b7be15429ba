"""Tables with a row a box, however they were saved."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import blank, counted, packed, write

import frcnn_data as fd
from frcnn_data.annotations.tabular import sheets
from frcnn_data.roidb import objects

CLEAN = """filename,width,height,class,xmin,ymin,xmax,ymax
a.png,100,100,cat,10.5,20,60,70.25
b.png,200,100,dog,110,5,190,95
a.png,100,100,dog,50,50,99,98
"""
EXPECTED = [
    ("a", [[10.5, 20, 60, 70.25], [50, 50, 99, 98]], ["cat", "dog"]),
    ("b", [[110, 5, 190, 95]], ["dog"]),
]
ROWS = pd.DataFrame([line.split(",") for line in CLEAN.split()[1:]], columns=CLEAN.split()[0].split(","))
ROWS = ROWS.astype(dict.fromkeys(["width", "height", "xmin", "ymin", "xmax", "ymax"], float))


@pytest.fixture
def table(tmp_path, build):
    blank(tmp_path / "images/b.png", (200, 100))
    return lambda text, name="t.csv", **settings: build(write(tmp_path / name, text), **settings)


def listed(roidb):
    names = np.array(roidb.class_names)
    return [(r.image_id, r.gt_boxes.astype(float).round(3).tolist(), names[r.gt_labels].tolist()) for r in roidb]


SEMICOLONS = CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",25")
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "a byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "other case": "File Name,WIDTH,Height,Class,X_Min,Y-Min,x max (px),YMax" + CLEAN[CLEAN.index("\n") :],
    "a title": "My labels, March;;;;;;;\n;;;;;;;\n\n" + SEMICOLONS,
    "a sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "\n".join(",".join(f'"{cell}"' for cell in line.split(";")) for line in SEMICOLONS.split()),
    "a comma after each row": CLEAN.replace("\n", ",\n"),
    "a comma after each row but the header": CLEAN.replace("\n", ",\n").replace("ymax,", "ymax"),
    "an index": ROWS.to_csv(),
    "two files joined": CLEAN.replace("b.png", CLEAN.split()[0] + "\nb.png"),
    "two spellings of a file": CLEAN.replace("a.png", "./a.png", 1),
    "no sizes": ROWS.drop(columns=["width", "height"]).to_csv(index=False),
    "sizes of the boxes": ROWS.assign(width=ROWS.xmax - ROWS.xmin, height=ROWS.ymax - ROWS.ymin).to_csv(),
    "no suffixes": CLEAN.replace(".png", ""),
    "keras-retinanet": "a.png,10.5,20,60,70.25,cat\nb.png,110,5,190,95,dog\na.png,50,50,99,98,dog",
    "Open Images": "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
    "a,x,cat,1,.105,.6,.2,.7025,0\nb,x,dog,1,.55,.95,.05,.95,-1\na,x,dog,1,.5,.99,.5,.98,0\nb,x,dog,1,0,.1,0,.1,1",
    "Kaggle": 'image_id,bbox,label\na,"[10.5, 20, 49.5, 50.25]",cat\nb,"[110, 5, 80, 90]",dog\na,"(50 50 49 48)",dog',
    "makesense": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
    "cat,10.5,20,49.5,50.25,a.png,100,100\ndog,110,5,80,90,b.png,200,100\ndog,50,50,49,48,a.png,100,100",
    "centres": "image,label,x_center,y_center,w,h\na.png,cat,35.25,45.125,49.5,50.25\nb.png,dog,150,50,80,90\n"
    "a.png,dog,74.5,74,49,48",
}


@pytest.mark.parametrize("how", SAVED)
def test_it_reads_as_the_clean_one_does(table, how):
    assert listed(table(SAVED[how])) == EXPECTED


@pytest.mark.parametrize(
    "frame",
    [
        ROWS,
        ROWS.set_index("filename"),
        ROWS.astype({"class": "category"}).assign(filename=ROWS.filename.map(Path), other=object()),
        pl.DataFrame(ROWS.to_dict("list")),
        pl.DataFrame(ROWS.to_dict("list")).cast({"class": pl.Categorical}),
        ROWS.to_dict("records"),
        [{"file": row[0], "label": row[3], "box": np.array(row[4:], float)} for row in ROWS.values],
        [{"file": row[0], "label": row[3], "bbox": dict(zip(ROWS.columns[4:], row[4:]))} for row in ROWS.values],
    ],
)
def test_frames_and_dicts(table, build, frame):
    assert listed(first := build(frame)) == EXPECTED
    assert build(frame).columns.version == first.columns.version


def test_a_changed_frame_or_file_is_read_again(table, build):
    assert build(ROWS)[0].gt_boxes[0, 0] == 10.5
    assert build(ROWS.assign(xmin=1))[0].gt_boxes[0, 0] == 1
    assert table(CLEAN)[0].gt_boxes[0, 0] == 10.5
    assert table(CLEAN.replace("10.5", "11.5"))[0].gt_boxes[0, 0] == 11.5


def test_parquet_alone_and_in_parts(table, build, tmp_path):
    ROWS.to_parquet(tmp_path / "whole.parquet")
    assert listed(build(tmp_path / "whole.parquet")) == EXPECTED
    ROWS[:1].to_parquet(tmp_path / "part-0.parquet", index=False)
    ROWS[1:].to_parquet(tmp_path / "part-1.parquet", index=False)
    assert listed(build(tmp_path / "part-*.parquet")) == EXPECTED


def test_roboflows_folder_in_a_zip(table, tmp_path):
    write(tmp_path / "images/_annotations.csv", CLEAN)
    archive = packed(tmp_path / "images", tmp_path / "export.zip", "valid/")
    assert listed(fd.build_roidb(archive, split="val", out=tmp_path / "zipped")) == EXPECTED


def test_blocks_and_chunks_do_not_show(table, monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        f"{rng.choice(['a', 'b'])}.png,c{rng.integers(9)},{x},{x % 7},{x + 9},50" for x in rng.integers(-5, 99, 3000)
    ]
    text = "\n".join(["file,label,x1,y1,x2,y2", *rows])
    whole = table(text)
    monkeypatch.setattr(sheets, "_BLOCK_BYTES", 500)
    monkeypatch.setattr(objects, "_CHUNK", 7)
    parts = table(text, out=tmp_path / "parts")
    assert (parts.fingerprint, counted(parts)) == (whole.fingerprint, counted(whole))
    with pytest.raises(fd.DataError, match="line 3002: 'x' is not a number"):
        table(text + "\na.png,c1,x,1,2,3")


def test_other_names_are_given_by_columns(table):
    text = "photo;animal;a;b;c;d\n" + "\n".join(";".join(row[[0, 3, 4, 5, 6, 7]].astype(str)) for row in ROWS.values)
    with pytest.raises(fd.DataError, match=r"photo, animal, a, b, c, d.*columns="):
        table(text)
    for columns in (
        {"image": "photo", "label": "Animal", "box": list("abcd")},
        {"photo": "filename", "animal": "class", "a": "xmin", "b": "ymin", "c": "xmax", "d": "ymax"},
        ["image", "label", "x1", "y1", "x2", "y2"],
    ):
        assert listed(table(text, columns=columns)) == EXPECTED
    assert listed(table(text.partition("\n")[2], columns=columns)) == EXPECTED
    with pytest.raises(ValueError, match="Did you mean 'photo'"):
        table(text, columns={"image": "foto"})


def test_four_numbers_that_could_mean_two_things_name_the_choice(table):
    text = 'image,label,bbox\na.png,cat,"[10, 20, 30, 40]"'
    with pytest.raises(fd.DataError, match="both as xywh and as xyxy. Set box_format"):
        table(text)
    assert table(text, box_format="xywh")[0].gt_boxes.tolist() == [[10, 20, 40, 60]]
    assert table(text, box_format="xyxy")[0].gt_boxes.tolist() == [[10, 20, 30, 40]]
    with pytest.raises(fd.DataError, match="both as xywh and as cxcywh"):
        table("image,label,x,y,w,h\na.png,cat,.5,.5,.2,.2")


def test_a_row_without_a_box_is_an_image_without_objects(table):
    assert listed(table("b.png,,,,,\na.png,1,2,30,40,cat")) == [("b", [], []), ("a", [[1, 2, 30, 40]], ["cat"])]
    roidb = table(CLEAN.replace("dog,110,5,190,95", "No finding,NaN,NA,,"))
    assert (roidb.object_counts.tolist(), roidb.class_names[1:]) == ([2, 0], ["cat", "dog"])


def test_numbers_as_classes_are_ids_in_order(table):
    roidb = table("image,class_id,x1,y1,x2,y2\na.png,10,1,1,5,5\na.png,2.0,1,1,6,6")
    assert (roidb.class_names[1:], roidb.category_ids[1:], roidb[0].gt_labels.tolist()) == (
        ["2", "10"],
        [2, 10],
        [2, 1],
    )
    roidb = table("image,class,class_id,x1,y1,x2,y2\na.png,ant,7,1,1,5,5\na.png,bee,3,1,1,6,6")
    assert (roidb.class_names[1:], roidb.category_ids[1:]) == (["bee", "ant"], [3, 7])


def test_ids_whose_zeros_a_spreadsheet_took_find_their_files(table, tmp_path):
    blank(tmp_path / "images/000139.jpg")
    (record,) = table("image_id,label,x1,y1,x2,y2\n139,cat,1,1,5,5")
    assert (record.image_id, Path(record.path).name) == (139, "000139.jpg")


def test_without_a_label_column_there_is_one_class_unless_another_could_be_it(table):
    text = "image,{},x1,y1,x2,y2\na.png,p,1,1,5,5\na.png,{},1,1,6,6\nb.png,q,1,1,5,5"
    assert table(text.format("source", "p")).class_names[1:] == ["object"]
    with pytest.raises(fd.DataError, match="known as the label"):
        table(text.format("tier", "q"))
    assert table(text.format("tier", "q"), columns={"label": None}).class_names[1:] == ["object"]


def test_a_split_column_must_be_chosen_from(table):
    text = ROWS.assign(split=["train", "valid", "train"]).to_csv()
    assert listed(table(text, split="val")) == EXPECTED[1:]
    with pytest.raises(ValueError, match="train, valid"):
        table(text)
    assert listed(table(text, columns={"split": None})) == EXPECTED


def test_an_angle_must_be_explained(table):
    text = "image,label,cx,cy,w,h,angle\na.png,ship,50,50,40,20,90"
    with pytest.raises(fd.DataError, match="'angle' may turn the boxes"):
        table(text)
    record = table(text, columns={"clockwise": "angle"})[0]
    assert (record.gt_boxes.tolist(), record.gt_rotated_boxes.tolist()) == ([[40, 30, 60, 70]], [[50, 50, 40, 20, -90]])


def test_labels_alone_are_tags(table):
    assert [record.image_labels.tolist() for record in table("image,label\na.png,cat\nb.png,dog\na.png,dog")] == [
        [1, 2],
        [2],
    ]


@pytest.mark.parametrize(
    "cells, expected",
    [
        ('"1,200.5",5.5', [1200.5, 5.5]),
        ('"1,200",5.5', [1200, 5.5]),
        ('1.200,"5,5"', [1200, 5.5]),
        ('"1 200,5",5', [1200.5, 5]),
        ("1.2e3,+5", [1200, 5]),
    ],
)
def test_thousands_are_told_by_the_other_numbers(table, cells, expected):
    roidb = table(f"image,width,height,label,x1,y1,x2,y2\na.png,3000,3000,cat,1,1,{cells}")
    assert roidb[0].gt_boxes[0, 2:].tolist() == expected


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "empty"),
        (CLEAN.split()[0], "without rows"),
        (CLEAN.replace("190", "l90"), "line 3: 'l90' is not a number"),
        ("title\n\n" + CLEAN.replace("\nb", "\n\nb").replace("190", "1-9"), "line 6: '1-9' is not a number"),
        (CLEAN.replace("dog,110", "big,dog,110"), "line 3.*9 cells, where the others have 8"),
        (CLEAN.replace("dog,110", ",110"), "line 3 has a box but no class"),
        (CLEAN.replace("b.png", ""), "line 3 has a box but names no image"),
        (CLEAN.replace("b.png", "c.png"), "c.png is missing"),
        (CLEAN.replace("cat", "gâteau").encode("cp1252"), "not UTF-8"),
        (CLEAN.replace("width", "XMin"), "two columns of one name"),
        ("image;label;x1;y1;x2;y2\na.png;cat;1;1;1,234;50", "'1,234' could have decimals or thousands"),
        ("image;label;x1;y1;x2;y2\na.png;cat;1;1;1.234;50", "'1.234' could have decimals or thousands"),
        ('image,label,bbox\na.png,cat,"[1, 2, 3]"', r"line 2: .* is not 4 numbers"),
        ("a.png,cat,x,1,2,3,4", "without a header"),
        (json.dumps([1]), "no column"),
    ],
)
def test_a_bad_table_is_named_with_its_line(table, text, message):
    with pytest.raises(fd.DataError, match=f"t.csv.*{message}"):
        table(text)
