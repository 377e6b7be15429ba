"""Overlaps of boxes, and what follows from them: matching, quotas, regression targets and ranking."""

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Boxes, Doubles, Flags, Floats, Indices, Kinds, Labels, Octets
from ..core.kernels import as_int, helper, inner_loop, kernel, short_kernel

OBJECT, CROWD, IGNORED = range(3)  # the kinds of annotation; an image lists its objects first
FREE, NOT_BACKGROUND, NEVER = range(3)  # what a candidate may be sampled as
CROWD_COVER = 0.7
IGNORED_IOU = 0.5
_CROWD_ABOVE, _IGNORED_ABOVE = np.float32(CROWD_COVER), np.nextafter(np.float32(IGNORED_IOU), np.float32(0))
_AREA = 4  # the row of `_columns` after the four corners

Matched = NDArray[np.int32]  # for each candidate, an object's row or -1


def areas(boxes: Boxes) -> Floats:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


@short_kernel
def rows_at_least(boxes: Boxes, side: float) -> Indices:
    """The rows of the boxes that are at least so wide and so high."""
    rows = np.empty(len(boxes), np.int64)
    count = 0
    for row in range(len(boxes)):
        rows[count] = row
        count += min(boxes[row, 2] - boxes[row, 0], boxes[row, 3] - boxes[row, 1]) >= np.float32(side)
    return rows[:count]


@short_kernel
def are_slivers(
    boxes: Boxes, bounds: Boxes, sources: Boxes, shrinks: Doubles, kinds: Kinds, limits: tuple[float, float, float]
) -> Flags:
    """As `Objects.slivers`. `bounds` are those of `sources`, whose areas have been divided by `shrinks`."""
    side, aspect, share = limits
    found = np.empty(len(boxes), np.bool_)
    for i in range(len(boxes)):
        width, height = boxes[i, 2] - boxes[i, 0], boxes[i, 3] - boxes[i, 1]
        shown = (bounds[i, 2] - bounds[i, 0]) * (bounds[i, 3] - bounds[i, 1]) * shrinks[i]
        whole = (sources[i, 2] - sources[i, 0]) * (sources[i, 3] - sources[i, 1])
        is_thin = min(width, height) <= side or max(width, height) >= aspect * min(width, height)
        found[i] = kinds[i] == OBJECT and (is_thin or shown <= share * whole)
    return found


@inner_loop
def _lay_out(boxes: Boxes, columns: Floats, start: int) -> None:
    for row in range(len(boxes)):
        x1, y1, x2, y2 = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
        i = np.uint64(start + row)
        columns[0, i], columns[1, i], columns[2, i], columns[3, i] = x1, y1, x2, y2
        columns[_AREA, i] = (x2 - x1) * (y2 - y1)


@helper
def _columns(first: Boxes, second: Boxes) -> Floats:
    """[5, N]: the corners and area of both sets of boxes, laid out so that loops over them vectorise."""
    columns = np.empty((5, len(first) + len(second)), np.float32)
    _lay_out(first, columns, as_int(0))
    _lay_out(second, columns, len(first))
    return columns


@helper
def _overlaps(columns: Floats, box: Floats, over_union: bool, out: Floats) -> None:
    """Each of `columns`' intersection with `box`, over their union or over its own area."""
    x1, y1, x2, y2 = box[0], box[1], box[2], box[3]
    zero = np.float32(0)  # a plain 0 would make the loop float64
    counted = np.float32(over_union)  # a branch would have the loop compiled twice
    area = (x2 - x1) * (y2 - y1) * counted
    for i in range(len(out)):
        width = max(min(columns[2, i], x2) - max(columns[0, i], x1), zero)
        height = max(min(columns[3, i], y2) - max(columns[1, i], y1), zero)
        shared = width * height
        out[i] = shared / (columns[_AREA, i] + area - shared * counted) if shared > 0 else zero


@kernel
def iou(first: Boxes, second: Boxes) -> Floats:
    """[len(first), len(second)]."""
    columns = _columns(second, second[:0])
    table = np.empty((len(first), len(second)), np.float32)
    for row in range(len(first)):
        _overlaps(columns, first[row], True, table[row])
    return table


@kernel
def match(annotated: Boxes, kinds: Kinds, truths: int, proposals: Boxes) -> tuple[Floats, Matched, Octets]:
    """Match an image's candidates, which are its objects and then its proposals.

    Args:
        annotated: its objects, then its crowds and ignored objects.
        kinds: of `annotated`.
        truths: how many of `annotated` are objects.
        proposals: may be empty.

    Returns:
        For each candidate, its best IoU with an object; that object, or -1; and FREE, NOT_BACKGROUND or NEVER.
    """
    columns = _columns(annotated[:truths], proposals)
    count = columns.shape[1]
    best = np.empty(count, np.float32)
    matched = np.empty(count, np.int32)
    status = np.empty(count, np.uint8)
    overlaps = np.empty(count, np.float32)
    for i in range(count):
        best[i] = 0
        matched[i] = -1
        status[i] = FREE if columns[_AREA, i] > 0 else NEVER
    for row in range(len(annotated)):
        _overlaps(columns, annotated[row], kinds[row] != CROWD, overlaps)
        if kinds[row] == OBJECT:
            for i in range(count):
                matched[i] = row if overlaps[i] > best[i] else matched[i]
                best[i] = max(overlaps[i], best[i])
        else:
            above, mark = (_CROWD_ABOVE, NEVER) if kinds[row] == CROWD else (_IGNORED_ABOVE, NOT_BACKGROUND)
            for i in range(count):
                if overlaps[i] > above and i >= truths and status[i] < mark:
                    status[i] = mark
    for i in range(truths):  # two objects may share a box, and each keeps its own class
        best[i] = 1
        matched[i] = i
    return best, matched, status


@short_kernel
def pools(best: Floats, status: Octets, fg_iou: float, bg_low: float, bg_high: float) -> tuple[Indices, Indices]:
    """The candidates that may be foreground, and those that may be background."""
    foreground = np.empty(len(best) + 1, np.int64)
    background = np.empty(len(best) + 1, np.int64)
    fg_count = bg_count = 0
    for i in range(len(best)):
        # Each is written, and kept only by counting it: a branch here would be mispredicted half the time.
        foreground[fg_count] = background[bg_count] = i
        fg_count += (best[i] >= np.float32(fg_iou)) & (status[i] != NEVER)
        bg_count += (best[i] >= np.float32(bg_low)) & (best[i] < np.float32(bg_high)) & (status[i] == FREE)
    return foreground[:fg_count], background[:bg_count]


@short_kernel
def choose(pool: Indices, draws: Doubles) -> Indices:
    """One of `pool` for each uniform draw, without replacement. Reorders `pool`."""
    count = min(len(pool), len(draws))
    for i in range(count):
        other = i + as_int(draws[i] * (len(pool) - i))
        pool[i], pool[other] = pool[other], pool[i]
    return pool[:count]


@helper
def _deltas(roi: Floats, truth: Floats) -> tuple[float, float, float, float]:
    x, y = np.float64(roi[0]), np.float64(roi[1])
    truth_x, truth_y = np.float64(truth[0]), np.float64(truth[1])
    width, height = roi[2] - x, roi[3] - y
    truth_width, truth_height = truth[2] - truth_x, truth[3] - truth_y
    dx = truth_x - x + (truth_width - width) / 2
    dy = truth_y - y + (truth_height - height) / 2
    return dx / width, dy / height, np.log(truth_width / width), np.log(truth_height / height)


@helper
def _write_target(roi: Floats, truth: Floats, label: int, mean: Doubles, std: Doubles, out: Floats) -> None:
    deltas = _deltas(roi, truth)
    row = label if len(mean) > 1 else 0
    for i in range(4):
        out[i] = (deltas[i] - mean[row, i]) / std[row, i]


@kernel
def encode(rois: Boxes, truths: Boxes, labels: Labels, mean: Doubles, std: Doubles) -> Floats:
    """Normalised targets [R, 4]. `mean` and `std` are [1, 4], or have a row for each label."""
    targets = np.empty((len(rois), 4), np.float32)
    for i in range(len(rois)):
        _write_target(rois[i], truths[i], labels[i], mean, std, targets[i])
    return targets


@short_kernel
def write_rois(
    image: int,
    chosen: Indices,
    foreground: int,
    truths: Boxes,
    truth_labels: Labels,
    proposals: Boxes,
    stored_rows: Indices,
    best: Floats,
    matched: Matched,
    mean: Doubles,
    std: Doubles,
    start: int,
    rois: Floats,
    labels: Labels,
    box_targets: Floats,
    matched_gt: Indices,
    max_iou: Floats,
    proposal_index: Indices,
) -> None:
    """Write one image's `chosen` candidates, of which the first `foreground` are that, into a batch's columns.

    The arguments after `start` are those columns, and it is the first row to write.
    """
    for i in range(len(chosen)):
        candidate = chosen[i]
        proposal = candidate - len(truths)
        box = truths[candidate] if proposal < 0 else proposals[proposal]
        at = start + i
        rois[at, 0] = image
        for corner in range(4):
            rois[at, 1 + corner] = box[corner]
            box_targets[at, corner] = 0
        max_iou[at] = best[candidate]
        proposal_index[at] = stored_rows[proposal] if 0 <= proposal < len(stored_rows) else -1
        labels[at] = 0
        matched_gt[at] = -1
        if i < foreground:
            truth = matched[candidate]
            labels[at] = truth_labels[truth]
            matched_gt[at] = truth
            _write_target(box, truths[truth], labels[at], mean, std, box_targets[at])


@kernel
def add_target_moments(
    images: Indices,
    offsets: Indices,
    truth_counts: Indices,
    boxes: Boxes,
    labels: Labels,
    kinds: Kinds,
    proposal_offsets: Indices,
    proposals: Boxes,
    fg_iou: float,
    moments: Doubles,
) -> None:
    """Add the count, sum and sum of squares of `images`' foreground targets to `moments` [labels, 3, 4]."""
    for image in images:
        start, stop = offsets[image], offsets[image + 1]
        truths = as_int(truth_counts[image])
        own = proposals[proposal_offsets[image] : proposal_offsets[image + 1]]
        best, matched, status = match(boxes[start:stop], kinds[start:stop], truths, own)
        foreground, _ = pools(best, status, fg_iou, 0.0, 0.0)
        for row in foreground:
            truth = start + matched[row]
            deltas = _deltas(boxes[start + row] if row < truths else own[row - truths], boxes[truth])
            for i in range(4):
                moments[labels[truth], 0, i] += 1
                moments[labels[truth], 1, i] += deltas[i]
                moments[labels[truth], 2, i] += deltas[i] * deltas[i]


@kernel
def diverse_order(boxes: Boxes, merits: Floats, penalty: float, limit: int) -> tuple[Indices, Floats]:
    """Rows and scores, taken greedily by merit less `penalty` times the cubed IoU with the nearest box taken."""
    columns = _columns(boxes, boxes[:0])
    overlaps = np.empty(len(boxes), np.float32)
    scores = merits.copy()
    count = min(limit, len(boxes))
    rows = np.empty(count, np.int64)
    taken = np.empty(count, np.float32)
    for rank in range(count):
        best = 0
        for i in range(len(scores)):
            if scores[i] > scores[best]:
                best = i
        rows[rank] = best
        taken[rank] = scores[best]
        scores[best] = -np.inf
        _overlaps(columns, boxes[best], True, overlaps)
        for i in range(len(scores)):
            scores[i] = min(scores[i], merits[i] - np.float32(penalty) * overlaps[i] * overlaps[i] * overlaps[i])
    return rows, taken


@kernel
def support(boxes: Boxes, counts: NDArray[np.int32], ious: Floats) -> NDArray[np.int32]:
    """[N, ious]: for each box, the sum of `counts` over those that overlap it by more than each IoU."""
    columns = _columns(boxes, boxes[:0])
    overlaps = np.empty(len(boxes), np.float32)
    sums = np.empty((len(boxes), len(ious)), np.int32)
    for row in range(len(boxes)):
        _overlaps(columns, boxes[row], True, overlaps)
        for column, least in enumerate(ious):
            total = np.int32(0)
            for i in range(len(boxes)):
                total = np.int32(total + (counts[i] if overlaps[i] > least else np.int32(0)))
            sums[row, column] = total
    return sums


@kernel
def consensus(boxes: Boxes, weights: Floats, least_iou: float) -> Boxes:
    """Each box as the mean of those that overlap it by more than `least_iou`, by their weights and IoUs squared."""
    columns = _columns(boxes, boxes[:0])
    overlaps = np.empty(len(boxes), np.float32)
    means = np.empty_like(boxes)
    for row in range(len(boxes)):
        _overlaps(columns, boxes[row], True, overlaps)
        sums, total = np.zeros(4), 0.0
        for i in range(len(boxes)):
            if overlaps[i] > least_iou:
                weight = max(np.float64(weights[i]), 1e-30) * overlaps[i] ** 2
                total += weight
                for corner in range(4):
                    sums[corner] += weight * boxes[i, corner]
        for corner in range(4):
            means[row, corner] = sums[corner] / total
    return means
