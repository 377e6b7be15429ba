import inspect
import re
import shlex
import shutil

import pytest
from support import ROOT

import frcnn_data as fd
from frcnn_data.cli.main import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(python|sh|yaml)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    assert main(["demo", f"--out={(folder := tmp_path_factory.mktemp('docs') / 'demo')}"]) == 0
    return folder


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, demo, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path / "demo", ignore=shutil.ignore_patterns("*.png"))
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "yaml":
            (tmp_path / code.split()[1]).write_text(code)
        else:
            lines = [line for line in code.splitlines() if line.startswith("frcnn-data")]
            commands = [shlex.split(line, comments=True)[1:] for line in lines]
            assert [main(words) for words in commands] == [0] * len(commands)


@pytest.mark.parametrize("target", [fd.build_roidb, fd.RoiSampler, fd.Loader])
def test_the_reference_lists_every_setting_with_its_default(target):
    section = (ROOT / "docs/configuration.md").read_text().split(f"## `{target.__name__}`")[1].split("\n## ")[0]
    parameters = inspect.signature(target).parameters.values()
    own = [p for p in parameters if p.name not in ("roidb", "sampler") and not p.name.startswith("_")]
    expected = {p.name: "" if p.default is p.empty else repr(p.default).replace("Ellipsis", "...") for p in own}
    assert dict(re.findall(r"^\| `(\w+)` \|(?: `(.*?)`)? \|", section, re.MULTILINE)) == expected


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    found = [(page, *link) for page in PAGES for link in re.findall(r"\]\(([\w/.]*)(?:#([\w-]+))?\)", page.read_text())]
    links = [(page.parent / file if file else page, anchor) for page, file, anchor in found]
    assert len(links) > 10 and [file for file, _ in links if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in links if anchor and anchor not in anchors(file)] == []
