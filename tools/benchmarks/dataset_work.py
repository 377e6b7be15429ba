"""Seconds for the work that comes before training, on a set as large as COCO's."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grown
from harness import run_chosen, scratch

COUNT = 118_287


def timed(title, function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    print(f"{title}: {time.perf_counter() - started:.2f} s", flush=True)


def report():
    for name, sources in (("80 classes", grown.coco(COUNT)), ("1,203 classes", grown.long_tailed(COUNT))):
        config = scratch(f"report-{name[:1]}.yaml")
        config.write_text(
            json.dumps({"train": dict(zip(("annotations", "images", "proposals"), sources, strict=True))})
        )
        page = config.with_suffix(".html")
        for words in (["precompute"], ["check"], ["report", f"--to={page}"]):
            command = [sys.executable, "-m", "frcnn_data", *words, config]
            timed(f"{name}, {words[0]}", subprocess.run, command, check=True, capture_output=True)
        print(f"{name}: the page is {page.stat().st_size / 1e6:.1f} MB")


def views():
    import frcnn_data as fd

    roidb = fd.build_roidb(*grown.long_tailed(COUNT)[:2], out=scratch("views"))
    timed("summary", roidb.summary)
    timed("select by class", roidb.select, classes="class 5")
    timed("select by id", roidb.select, ids=range(0, COUNT, 2))
    timed("the first split, which seeks copies", roidb.split, 0.9)
    timed("a stratified split", roidb.split, 0.9, stratify=True)
    timed("five folds by group", roidb.folds, 5, group=lambda record: record.image_id % 50)
    for format in ("coco", "yolo", "voc", "csv"):
        with tempfile.TemporaryDirectory() as folder:
            timed(f"export to {format}, with links", roidb.export, Path(folder, "out"), format, link=True)


if __name__ == "__main__":
    run_chosen({"report": report, "views": views})
