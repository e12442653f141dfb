"""The definitions as plain float64 loops over one agent or one scene, and random cases for them."""

import math

import numpy as np


def random_case(scenes=3, agents=4, modes=5, steps=7, *, seed=0, dimensions=2):
    """Every axis has its own size and every mode its own path. Some steps, modes and agents are masked."""
    random = np.random.default_rng(seed)
    target = random.normal(0, 1, (scenes, agents, steps, dimensions)).cumsum(axis=2)
    pred = target[:, :, None] + random.normal(0, 1, (scenes, agents, modes, steps, dimensions)).cumsum(axis=3)
    valid = random.random((scenes, agents, steps)) > 0.25
    valid[random.random((scenes, agents)) < 0.2] = False
    valid[0, 0], valid[-1, -1] = True, False
    mode_valid = random.random((scenes, agents, modes)) > 0.2
    mode_valid[..., :3] = True
    probs = np.where(mode_valid, random.random(mode_valid.shape) + 0.01, 0)
    probs /= probs.sum(axis=-1, keepdims=True)
    arrays = {"pred": pred, "target": target, "probs": probs}
    return {name: a.astype(np.float32) for name, a in arrays.items()} | {
        "valid": valid,
        "mode_valid": mode_valid,
    }


def distances(path, target, valid):
    return [
        math.dist(p, t) for p, t, counts in zip(path.tolist(), target.tolist(), valid, strict=True) if counts
    ]


def ade(path, target, valid):
    return float(np.mean(distances(path, target, valid)))


def fde(path, target, valid):
    return distances(path, target, valid)[-1]


def peak(path, target, valid):
    return max(distances(path, target, valid))


def heading_errors(path, target, valid, start, dt=0.4):
    """By step; None where there is no heading."""
    path, target, errors = [start.tolist(), *path.tolist()], [start.tolist(), *target.tolist()], []
    for step in range(len(valid)):
        moves = [np.subtract(points[step + 1], points[step]) for points in (path, target)]
        if not valid[step] or (step and not valid[step - 1]) or math.hypot(*moves[1]) / dt < 0.2:
            errors.append(None)
        elif not moves[0].any():
            errors.append(90.0)
        else:
            turn = math.degrees(math.atan2(*moves[0][::-1]) - math.atan2(*moves[1][::-1]))
            errors.append(abs((turn + 180) % 360 - 180))
    return errors


def agents_of(case):
    """For each scored agent: its scene, its slot, and (ADE, FDE, peak, probability) by counted mode."""
    for scene, agent in np.argwhere(case["valid"].any(axis=-1)):
        truth = case["target"][scene, agent], case["valid"][scene, agent]
        yield (
            scene,
            agent,
            {
                mode: (
                    ade(path, *truth),
                    fde(path, *truth),
                    peak(path, *truth),
                    float(case["probs"][scene, agent, mode]),
                )
                for mode, path in enumerate(case["pred"][scene, agent])
                if case["mode_valid"][scene, agent, mode]
            },
        )


def marginal_means(case, k):
    """Means over agents of every way to reduce the k most probable modes."""
    rows = []
    for _, _, modes in agents_of(case):
        kept = sorted(modes.values(), key=lambda mode: -mode[3])[:k]
        total = sum(mode[3] for mode in kept)
        best_ade, best_fde, _, p = min(kept, key=lambda mode: mode[1])
        p /= total
        rows.append(
            {
                "min_ade": min(mode[0] for mode in kept),
                "ade_at_best": best_ade,
                "min_fde": best_fde,
                "missed": best_fde > 2,
                "missed_anywhere": min(mode[2] for mode in kept) >= 2,
                "brier": (1 - p) ** 2,
                "brier_joint": min(mode[1] + (1 - mode[3] / total) ** 2 for mode in kept),
                "log_penalty": min(-math.log(p), -math.log(0.05)),
                "p_missed": 1 if best_fde > 2 else 1 - p,
            }
        )
    return {name: np.mean([row[name] for row in rows]) for name in rows[0]}


def worlds_of(case):
    """By scene with an agent: `[agents, modes, (ADE, FDE)]` with NaN for masked modes."""
    scenes = {}
    for scene, _, modes in agents_of(case):
        row = [modes.get(mode, (np.nan, np.nan))[:2] for mode in range(case["pred"].shape[2])]
        scenes.setdefault(scene, []).append(row)
    return {scene: np.array(rows) for scene, rows in scenes.items()}
