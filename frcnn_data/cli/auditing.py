"""Audits a config's data, for `check` and `report`. It never builds or changes the config's own stores."""

import inspect
import os
from contextlib import suppress
from dataclasses import replace

from ..config.settings import SPLITS, AnySampler, Call, Dataset, Settings
from ..core.description import Describes, Description
from ..core.errors import DataError, several
from ..core.files import local
from ..core.report import Example, Report
from ..core.store import DamagedStore
from ..indexed.files import ImageList
from ..proposals.generate import is_generated
from ..proposals.methods import METHODS
from ..roidb import check
from ..roidb.build import open_roidb
from ..roidb.db import RoiDB
from ..roidb.inspection import inspection_of
from ..samplers.pick import JitteredBoxes, Picker
from ..samplers.rois import RoiSampler
from ..sources.sources import Sources
from ..sources.watch import SourceWatch


def _quotas(sampler: Call[AnySampler]) -> check.Quotas:
    """Those of the config's sampler, or else `RoiSampler`'s defaults."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(RoiSampler).parameters.items()}
    given = defaults | sampler.arguments
    quota = given["rois_per_image"] or defaults["rois_per_image"]
    picker = Picker(quota, given["fg_fraction"], given["fg_iou"], given["bg_iou"], ())
    (head,) = picker.heads
    return check.Quotas(quota, picker.fg_quota, head.fg_iou, (picker.bg_low, head.bg_high))


def _built(call: Call[Dataset], scratch: str, report: Report) -> Dataset:
    """The config's store if it is up to date, or else one in `scratch` of whatever can be read."""
    with suppress(DamagedStore):
        if isinstance(roidb := call(_may_build=False), RoiDB):
            report.add(roidb.findings)
            return roidb
    sources = several(call.arguments.get("proposals"))
    if any(source in METHODS for source in sources):  # an audit does not spend hours generating them
        given = {own: os.path.join(call.arguments["out"], own) if own in METHODS else own for own in sources}
        ready = [path for own, path in given.items() if own == path or is_generated(path, SourceWatch(Sources()))]
        call = call.but(proposals=ready or None, missing_proposals="allow")
    return call.but(out=scratch)(_report=report)


def _verify_store(folder: str, report: Report) -> None:
    """Opening a store skips its largest columns. Damage that opening finds needs no report, as it causes a rebuild."""
    try:
        roidb = open_roidb(folder)
    except DataError:
        return
    with report.collecting():
        roidb.verify()


def _try_sampler(call: Call[AnySampler], data: Dataset) -> AnySampler:
    """Raises what making the sampler for training would. Without proposals, it is the labels that are being checked."""
    if call.target is RoiSampler and isinstance(data, RoiDB) and not data.proposal_counts.any():
        return call(data, pick=JitteredBoxes(), box_stats=(1, 1, 1, 1))
    return call(data)


class _Auditor:
    """Audits one split after another. Later ones are compared with the first."""

    def __init__(self, settings: Settings, scratch: str, trusts_last_check: bool) -> None:
        self._settings, self._scratch, self._trusts_last_check = settings, scratch, trusts_last_check
        self.data: dict[str, Dataset] = {}
        self._in_train: dict[bytes, str] = {}  # paths by content
        self._description: Description | None = None  # of the training sampler

    def _contents(self, data: Dataset, call: Call[Dataset], audit: check.Audit, report: Report) -> dict[bytes, str]:
        """Fills `audit`, and returns the images' paths by content."""
        if isinstance(data, RoiDB):
            quotas, folder = _quotas(self._settings.samplers["train"]), local(call.arguments["out"], "out")
            found = inspection_of(data, quotas, folder, self._trusts_last_check)
            report.add(found.findings, found.errors)
            check.describe_objects(data, audit, report)
            contents, audit.quota_filled = found.contents, found.quota_filled
        elif isinstance(data, ImageList):
            contents = check.decode_all(data.files(), report)
        else:
            return {}
        return {content: path for content, path in zip(contents[::-1], data.paths[::-1], strict=True) if content}

    def _examine(self, split: str, audit: check.Audit, report: Report) -> None:
        settings = self._settings
        call = settings.data_call(split, self.data.get("train"))
        if not settings.is_labelled:
            _verify_store(call.arguments["out"], report)
        data = call() if settings.is_labelled else _built(call, os.path.join(self._scratch, split), report)
        self.data[split], audit.images = data, len(data)
        contents = self._contents(data, call, audit, report)
        pairs = [(path, self._in_train[key]) for key, path in reversed(contents.items()) if key in self._in_train]
        report.count("images that are also in train", len(pairs), (Example(" is ".join(pair), pair) for pair in pairs))
        self._in_train = contents
        if settings.is_labelled or call.arguments.get("annotations"):  # a bare folder is not for training
            for name in SPLITS if settings.holdout else [split]:
                sampler = _try_sampler(settings.samplers[name], data)
                if name == "train" and isinstance(sampler, Describes):
                    self._description = sampler.describe()
        if self._description and isinstance(data, RoiDB):
            audit.shrunk = check.count_shrunk(data, self._description, split == "train", report)

    def audit(self, split: str) -> check.Audit:
        report, audit = Report(keep_going=True), check.Audit()
        with report.collecting():
            self._examine(split, audit, report)
        return replace(audit, errors=list(report.errors), findings=report.findings)


def audit_splits(
    settings: Settings, scratch: str, trusts_last_check: bool = False
) -> tuple[dict[str, check.Audit], dict[str, Dataset]]:
    """Each split's audit, and its data if that could be read, which may lie in the folder `scratch`."""
    auditor = _Auditor(settings, scratch, trusts_last_check)
    return {split: auditor.audit(split) for split in settings.data}, auditor.data
