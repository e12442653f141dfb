"""Waymo's metrics as plain float64 loops: polygon clipping, angles, and a sorted list for mAP."""

import itertools
import math
from collections import defaultdict

import numpy as np

NAMES = (
    "min_ade",
    "min_fde",
    "miss_rate",
    "overlap_rate",
    "mean_average_precision",
    "soft_mean_average_precision",
)
RANKED = ["still", "straight", "straight-right", "straight-left", "right", "left", "left-u", "right-u"]


def rotate(x, y, angle):
    return x * math.cos(angle) - y * math.sin(angle), x * math.sin(angle) + y * math.cos(angle)


def corners(centre, size, heading):
    signs = [(1, 1), (-1, 1), (-1, -1), (1, -1)]
    return [centre + rotate(a * abs(size[0]) / 2, b * abs(size[1]) / 2, heading) for a, b in signs]


def cross(a, b):
    return a[0] * b[1] - a[1] * b[0]


def edges(polygon):
    return itertools.pairwise(polygon + polygon[:1])


def shared_area(polygon, clip):
    for a, b in edges(clip):
        kept = []
        for p, q in edges(polygon):
            side_p, side_q = cross(b - a, p - a), cross(b - a, q - a)
            if side_p > 0:
                kept.append(p)
            if (side_p > 0) != (side_q > 0):
                kept.append(p + (q - p) * side_p / (side_p - side_q))
        polygon = kept
    return sum(cross(p, q) for p, q in edges(polygon)) / 2


def first_overlap(path, row, tracks, valid, times, now):
    angles = [math.atan2(dy, dx) for dx, dy in np.diff(path, axis=0)]
    angles = [angles[0], *angles, angles[-1]]
    for p, t in enumerate(times):
        pair = angles[p : p + 2]
        heading = math.atan2(sum(map(math.sin, pair)), sum(map(math.cos, pair)))
        own = corners(np.zeros(2), tracks[row, t, 2:4], heading)
        for other in np.flatnonzero(valid[:, now] & valid[:, t]):
            offset, size, angle = np.split(tracks[other, t, :5], [2, 4])
            offset = offset - path[p]
            near = math.hypot(*offset) < abs(size).sum() + abs(tracks[row, t, 2:4]).sum()
            if other != row and near and shared_area(own, corners(offset, size, *angle)) > 5e-11:
                return p
    return math.inf


def shape(track, valid, now):
    if not (valid[now] and valid[now + 1 :].any()):
        return None
    start, end = track[now], track[np.flatnonzero(valid)[-1]]
    dx, dy = rotate(*(end[:2] - start[:2]), -start[4])
    if max(math.hypot(*start[5:]), math.hypot(*end[5:])) < 2 and math.hypot(dx, dy) < 3:
        return "still"
    side = "right" if dy < 0 else "left"
    if abs(math.remainder(end[4] - start[4], math.tau)) < math.pi / 6:
        return "straight" if abs(dy) < 2.5 else f"straight-{side}"
    return f"{side}-u" if dx < 0 else side


def matches(point, track, t, step, config):
    along, across = rotate(*(point - track[t, :2]), -track[t, 4])
    scale = np.interp(
        math.hypot(*track[config.track_history_samples, 5:]),
        [config.speed_lower_bound, config.speed_upper_bound],
        [config.speed_scale_lower, config.speed_scale_upper],
    )
    return (
        abs(across / scale) <= step.lateral_miss_threshold
        and abs(along / scale) <= step.longitudinal_miss_threshold
    )


def average_precision(groups, soft):
    samples = []
    for modes in groups:
        found = False
        for score, hit in sorted(modes, reverse=True):
            if not (soft and hit and found):
                samples.append((score, hit and not found))
            found |= hit
    truths = [true for _, true in sorted(samples, key=lambda s: (-s[0], s[1]))]
    precision = np.cumsum(truths) / np.arange(1, len(truths) + 1)
    return sum(precision[i:].max() for i, true in enumerate(truths) if true) / len(groups)


def motion_metrics(arrays, config):
    now = config.track_history_samples
    stride = config.track_steps_per_second // config.prediction_steps_per_second
    times = np.arange(now + stride, now + config.track_future_samples + 1, stride)
    values, pools = defaultdict(list), defaultdict(lambda: defaultdict(list))
    mask = arrays["prediction_ground_truth_indices_mask"]
    for b, m in np.argwhere(mask.any(-1)):
        tracks = arrays["ground_truth_trajectory"][b].astype(float)
        valid = arrays["ground_truth_is_valid"][b]
        rows = arrays["prediction_ground_truth_indices"][b, m, mask[b, m]]
        pred = arrays["prediction_trajectory"][b, m, : config.max_predictions][:, mask[b, m]]
        scores = arrays["prediction_score"][b, m, : config.max_predictions]
        pred = pred.astype(float)
        kind = max(arrays["object_type"][b, rows], key=[0, 4, 1, 2, 3].index)
        shapes = [s for row in rows if (s := shape(tracks[row], valid[row], now))]
        bucket = max(shapes, key=RANKED.index).replace("right-u", "right") if shapes else None
        errors = np.linalg.norm(pred - tracks[rows][:, times, :2], axis=-1)
        first = min(
            first_overlap(path, row, tracks, valid, times, now)
            for path, row in zip(pred[scores.argmax()], rows, strict=True)
        )
        for column, step in enumerate(config.step_configurations):
            s, cell = step.measurement_step, (kind - 1, column)
            seen = valid[rows][:, times[: s + 1]]
            values["overlap_rate", cell].append(first <= s)
            if seen.any(1).all():
                ade = np.mean(errors[..., : s + 1], axis=-1, where=seen)
                values["min_ade", cell].append(ade.mean(1).min())
            if seen[:, s].all():
                values["min_fde", cell].append(errors[..., s].mean(1).min())
                hits = [
                    all(
                        matches(path[s], tracks[row], times[s], step, config)
                        for path, row in zip(mode, rows, strict=True)
                    )
                    for mode in pred
                ]
                values["miss_rate", cell].append(not any(hits))
                if bucket:
                    pools[cell][bucket].append(list(zip(scores, hits, strict=True)))
    for cell, buckets in pools.items():
        for soft, name in enumerate(NAMES[4:]):
            values[name, cell] = [average_precision(groups, soft) for groups in buckets.values()]
    tables = {name: np.full((3, len(config.step_configurations)), np.nan) for name in NAMES}
    for (name, cell), found in values.items():
        if 0 <= cell[0] < 3:
            tables[name][cell] = np.mean(found)
    return tables
