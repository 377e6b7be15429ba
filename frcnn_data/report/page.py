"""The page as a whole. It has no scripts, and loads nothing."""

import os
from collections.abc import Callable
from importlib import resources

from lxml import etree

from .. import __version__
from ..core.errors import printable
from ..core.files import common_folder
from ..core.report import Finding
from ..roidb.check import Audit
from ..roidb.db import RoiDB
from ..roidb.recall import measure_recall
from . import statistics
from .galleries import SpotPainter, class_pictures
from .markup import Element, folded, tag

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_ERRORS_SHOWN = 30
_GALLERIES_UNFOLDED = 24

Shorten = Callable[[str], str]


def _without_shared_folder(roidbs: dict[str, RoiDB]) -> Shorten:
    """The page is for other people, to whom the path above the dataset means nothing."""
    paths = [path for roidb in roidbs.values() for path in roidb.paths]
    above = printable(os.path.dirname(common_folder(paths)) if paths else "").rstrip("/")
    return lambda text: text.replace(f"{above}/", "") if above else text


def _verdict(audits: dict[str, Audit]) -> Element:
    errors = sum(len(audit.errors) for audit in audits.values())
    kinds = len({what for audit in audits.values() for what in audit.findings})
    verdict = (
        tag("b", f"Training would fail. Errors: {errors:,}.", class_="bad")
        if errors
        else "Nothing would stop training."
    )
    return tag("p", verdict, f" Kinds of finding: {kinds:,}.")


def _errors(split: str, errors: list[str], shorten: Shorten) -> Element:
    items = [tag("li", shorten(error)) for error in errors[:_ERRORS_SHOWN]]
    more = tag("p", "frcnn-data check lists them all.", class_="soft") if len(errors) > _ERRORS_SHOWN else None
    return tag(
        "div", tag("h3", f"Errors in {split}: {len(errors):,}", class_="bad"), tag("ul", *items), more, class_="card"
    )


def _finding(split: str, what: str, finding: Finding, painter: SpotPainter, shorten: Shorten) -> Element:
    heading = tag("h3", f"{what[0].upper()}{what[1:]}: {finding.count:,} ", tag("small", split, class_=split))
    more = finding.count - len(finding.examples)
    lines = [*map(shorten, finding.examples), *[f"and {more:,} more"] * (more > 0 and bool(finding.examples))]
    pictures = tag("div", *map(painter.figure, finding.spots), class_="pictures")
    return tag("div", heading, tag("ul", *(tag("li", line) for line in lines)), pictures, class_="card")


def _findings(audits: dict[str, Audit], roidbs: dict[str, RoiDB]) -> list[Element]:
    painter, shorten = SpotPainter(roidbs.values()), _without_shared_folder(roidbs)
    cards = [_errors(split, audit.errors, shorten) for split, audit in audits.items() if audit.errors]
    for split, audit in audits.items():
        name = split if len(audits) == len(roidbs) else " and ".join(roidbs)  # a holdout is checked with its whole
        cards += [_finding(name, what, finding, painter, shorten) for what, finding in audit.findings.items()]
    return cards or [tag("p", "There are none.")]


def _scale(audits: dict[str, Audit]) -> list[Element]:
    return [
        tag("p", tag("span", split, class_=split), f": {audit.shrunk}.")
        for split, audit in audits.items()
        if audit.shrunk
    ]


def _proposals(audits: dict[str, Audit], roidbs: dict[str, RoiDB]) -> list[Element]:
    proposed = {split: own for split, own in roidbs.items() if own.proposal_counts.any() and own.object_counts.any()}
    if not proposed:
        return [tag("p", "There are none to measure. Give proposals; or if they are to be made, run precompute first.")]
    quotas = [
        tag(
            "p",
            tag("span", split, class_=split),
            ": the sampler can fill "
            + " and ".join(f"{share:.1%} of its {kind} quota" for kind, share in audit.quota_filled.items())
            + ".",
        )
        for split, audit in audits.items()
        if audit.quota_filled
    ]
    return quotas + statistics.recall({split: measure_recall(roidb) for split, roidb in proposed.items()})


def _galleries(pictures: dict[str, list[Element]], totals: dict[str, int], anchors: dict[str, str]) -> list[Element]:
    def gallery(name: str) -> Element:
        heading = tag("h3", f"{name} ", tag("small", f"{totals[name]:,}"))
        return tag("div", heading, tag("div", *pictures[name], class_="pictures"), id=anchors[name])

    first, rest = list(pictures)[:_GALLERIES_UNFOLDED], list(pictures)[_GALLERIES_UNFOLDED:]
    shown, others = (tag("div", *map(gallery, names), class_="galleries") for names in (first, rest))
    parts = [folded(shown, f"{len(rest):,} more classes", others) if rest else shown]
    if left_out := sum(map(bool, totals.values())) - len(pictures):
        parts.append(tag("p", f"{left_out:,} classes have no picture here, for lack of room or of a readable image."))
    return parts


def _sections(audits: dict[str, Audit], roidbs: dict[str, RoiDB]) -> dict[str, list[Element]]:
    if not roidbs:
        return {"Findings": _findings(audits, roidbs)}
    summaries = {split: roidb.summary() for split, roidb in roidbs.items()}
    totals = statistics.class_totals(summaries)
    pictures = class_pictures(roidbs, totals)
    anchors = {name: f"class-{number}" for number, name in enumerate(pictures)}
    has_boxes = any(own.objects for own in summaries.values())
    sections = {
        "Overview": [statistics.overview(summaries)],
        "Classes": statistics.class_counts(summaries, anchors) if totals else [],
        "Boxes": [statistics.box_charts(roidbs), *_scale(audits)] if has_boxes else [],
        "Findings": _findings(audits, roidbs),
        "Proposal recall": _proposals(audits, roidbs) if has_boxes else [],
        "Galleries": _galleries(pictures, totals, anchors) if pictures else [],
    }
    return {title: parts for title, parts in sections.items() if parts}


def page(title: str, audits: dict[str, Audit], roidbs: dict[str, RoiDB]) -> bytes:
    """`roidbs` are by split, and lack any that could not be built."""
    style = tag("style")
    style.text = resources.files(__package__).joinpath("style.css").read_text()
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title}: dataset report"),
        style,
    )
    sections = {name: (name.split()[0].lower(), parts) for name, parts in _sections(audits, roidbs).items()}
    body = tag(
        "body",
        tag("h1", title),
        _verdict(audits),
        tag("nav", *(tag("a", name, href=f"#{id}") for name, (id, _) in sections.items())),
        *(tag("section", tag("h2", name), *parts, id=id) for name, (id, parts) in sections.items()),
        tag("p", f"Made by frcnn-data {__version__}.", class_="soft"),
    )
    return etree.tostring(
        tag("html", head, body, lang="en"), method="html", encoding="utf-8", doctype="<!doctype html>"
    )
