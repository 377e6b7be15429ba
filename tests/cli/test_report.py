"""The report, as a browser shows it."""

import base64
import io
import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from support import COLOURS, blank, coco_of, write

import frcnn_data as fd
from frcnn_data.roidb import check

MARKUP = '</style><img src=x onerror="document.title=1"><script>document.title=1</script>&amp;'


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs `chromium` on the PATH")
    with sync_playwright() as playwright:
        flags = ["--disable-quic", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def report(browser, cli, tmp_path):
    """Runs the command, and opens its page, which must ask for nothing else and raise no complaint."""
    page, noise = browser.new_page(), []
    page.on("console", lambda message: noise.append(message.text))
    page.on("request", lambda request: request.url.endswith("report.html") or noise.append(request.url))

    def run(*words, **flags):
        cli("report", *words, **flags, to=tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield run
    page.close()
    assert noise == []


def cells(page, section):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"#{section} tbody tr").all()]


def pixels(image):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(image.get_attribute("src").split(",")[1]))))


def test_counts_charts_galleries_and_recall(report, sources, roidb):
    page = report("holdout.fraction=0.3", **sources)
    assert cells(page, "classes") == [[name, "4", "4", "3", "3"] for name in ("red", "green", "blue")]
    charts = page.locator("#boxes figcaption b").all_inner_texts()
    assert charts == ["Sizes", "Sizes in their image", "Shapes", "Objects an image", "Positions"]
    hints = page.locator("svg[aria-label='Objects an image'] rect title").all_text_contents()
    assert hints == ["train, 3: 4", "val, 3: 3"]
    for name, colour in zip(roidb.class_names[1:], COLOURS.values()):
        gallery = page.locator(page.get_by_role("link", name=name, exact=True).get_attribute("href"))
        crops = np.array([pixels(image) for image in gallery.locator("img").all()])
        shares = (crops > 127).mean(axis=(1, 2))  # a neighbour may show too
        assert len(crops) == 7 and shares[:, np.argmax(colour)].min() > 0.2
        assert shares.sum(axis=0).argmax() == np.argmax(colour)
    expected = fd.measure_recall(roidb.split(0.7)[0])
    assert cells(page, "proposal")[0][:2] == ["train, 10 proposals", f"{expected.recall[0][0]:.3f}"]


def test_each_finding_and_error_of_check_is_there_with_its_pictures(report, cli, own_sources, tmp_path):
    dataset, images = json.loads(own_sources["annotations"].read_text()), own_sources["images"]
    dataset["annotations"][0]["bbox"][2], dataset["annotations"][4]["bbox"][3] = 0, 500
    dataset["images"][6] |= {"width": dataset["images"][4]["width"], "height": dataset["images"][4]["height"]}
    own_sources["annotations"].write_text(json.dumps(dataset))
    shutil.copy(images / "5.png", images / "7.png")
    (images / "3.png").write_bytes(b"junk")
    findings = json.loads(cli("check", "--json", **own_sources, status=1))["train"]["findings"]
    page = report(**own_sources)
    assert len(findings) >= 3
    for what, finding in findings.items():
        card = page.locator(".card", has_text=f"{what}: {finding['count']}")
        assert card.locator("img").count() >= (2 if "copies" in what else 1), what
    assert "Training would fail" in page.inner_text("body")
    assert "3.png is not a readable" in page.inner_text("#findings")
    assert str(tmp_path) not in page.content()


def test_names_stay_text(report, tmp_path):
    file = MARKUP.replace("/", "") + ".png"
    blank(tmp_path / "images" / file)
    dataset = coco_of([1, 1, 9, 9], [90, 90, 50, 50], categories=[{"id": 1, "name": MARKUP + "\x00\u202e"}])
    dataset["images"][0] |= {"file_name": file, "id": MARKUP}
    for annotation in dataset["annotations"]:
        annotation["image_id"] = MARKUP
    path = write(tmp_path / "<i>set.json", json.dumps(dataset))
    page = report(annotations=path, images=tmp_path / "images")
    assert (page.title(), page.locator("script, [onerror], h1 i").count()) == ("<i>set: dataset report", 0)
    assert cells(page, "classes")[0][0] == MARKUP + "\\x00\\u202e"
    assert page.locator("#galleries img").first.get_attribute("title") == f"train, image {MARKUP}"


def test_many_classes_fold_away_and_fit_a_phone(report, tmp_path):
    blank(tmp_path / "a.png")
    rows = [{"bbox": [id % 80, id // 80, 20, 20], "category_id": id} for id in range(1203)]
    dataset = coco_of(*rows, categories=[{"id": id, "name": f"{'long' * 20} {id}"} for id in range(1203)])
    page = report(annotations=write(tmp_path / "a.json", json.dumps(dataset)))
    assert (page.locator("#galleries img").count(), page.locator("#galleries img:visible").count()) == (1203, 24)
    page.click("#classes summary")
    page.locator("#classes a").last.click()
    assert page.locator("#galleries img").last.is_visible()
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_an_unreadable_source_still_gives_a_page(report, tmp_path):
    page = report(annotations=write(tmp_path / "a.json", "{"))
    assert "a.json" in page.inner_text("#findings")


@pytest.mark.parametrize(
    ("sampler", "count", "words"),
    [
        ("scales: [100]", 0, "scale 100 and max_size 1000"),
        ("scales: [50]", 2, "scale 50"),
        ("scales: [25, 200]", 3, "scale 25"),
        ("augment: {type: Letterbox, size: 32}", 3, "a square of 32"),
    ],
)
def test_check_and_report_count_what_the_scale_shrinks_too_far(cli, tmp_path, sampler, count, words):
    blank(tmp_path / "a.png")
    write(tmp_path / "a.json", json.dumps(coco_of([0, 0, 3, 3], [0, 0, 50, 7], [0, 0, 12, 12], [0, 0, 40, 40])))
    config = write(tmp_path / "a.yaml", f"train: {{annotations: a.json}}\nsampler: {{{sampler}}}")
    assert json.loads(cli("check", config, "--json"))["train"]["shrunk"]["objects"] == count
    cli("report", config, to=tmp_path / "a.html")
    for text in (cli("check", config), (tmp_path / "a.html").read_text()):
        assert f"at {words}" in text
        assert f"{count} objects ({count / 4:.1%}) shrink below 4 pixels" in text


def test_a_report_repeats_checks_decoding_only_after_a_change(cli, own_sources, tmp_path, monkeypatch):
    for path in own_sources["images"].iterdir():
        os.utime(path, (1e9, 1e9))
    calls, decode_all = [], check.decode_all
    monkeypatch.setattr(check, "decode_all", lambda *arguments: calls.append(1) or decode_all(*arguments))
    flags = own_sources | {"out": tmp_path / "store"}
    cli("check", **flags)
    cli("report", **flags, to=tmp_path / "a.html")
    assert len(calls) == 1
    (own_sources["images"] / "3.png").write_bytes(b"junk")
    assert "Errors: 1" in cli("report", **flags, to=tmp_path / "a.html")


def test_a_report_never_replaces_an_input(cli, sources):
    for target in (sources["annotations"], sources["images"] / "1.png"):
        assert "left alone" in cli("report", **sources, to=target, status=1)
