"""`Predictions`: forecasts as files hold them, with one row for each agent."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from jaxeval.arrays import to_numpy
from jaxeval.data.scenes import scene_name
from jaxeval.errors import InputError
from jaxeval.limits import MAX_MODES, check_limit

SAME_PROBABILITY = 1e-6  # a world's probability may differ by this among its agents, from rounding
# For each array, how many of the positions' axes it has.
RANKS = {
    "recording": 1,
    "frame": 1,
    "agent_id": 1,
    "positions": 4,
    "probs": 2,
    "mode_valid": 2,
    "headings": 3,
    "scales": 4,
}


@dataclasses.dataclass(frozen=True)
class Predictions:
    """Forecasts for N agents, in any order, in the data files' own coordinates.

    The arrays may be given as lists, JAX arrays or torch tensors. They are kept as NumPy arrays.

    Attributes:
        source: What messages call these predictions, such as the name of a file or a model.
        recording: `[N]` the recording or scenario id.
        frame: `[N]` the last observed frame, or its time. It may be None if each recording is one scene.
        agent_id: `[N]` numbers or text, as in the data.
        positions: `[N, K, T, 2]` the forecasts. `Batch.to_world` brings a batch's into these coordinates.
        probs: `[N, K]` probabilities, if the modes are ranked. For joint futures, repeat the scene's
            probabilities for each of its agents.
        mode_valid: `[N, K]`, True for the modes that exist, if agents have different numbers of them.
        headings: `[N, K, T]` in radians, if predicted.
        scales: `[N, K, T, 2]` per-coordinate standard deviations or Laplace scales, if predicted.
        stride: The T points are every `stride`-th of the data's steps, as Waymo's 16 are every fifth.
        joint: Whether a scene's agents were predicted together, as in Waymo's interaction challenge.
        as_given: Take the numbers as they are, even if they seem to be in another frame or unit, or to
            have been rounded by too narrow a type.
        lists_absent: Whether every neighbour must have a row, as in TrajNet++'s files. Otherwise only those
            that were seen at the last two steps need one.
        position_type: The name of the type that the positions came in. It is not an argument.
    """

    source: str
    recording: np.ndarray
    frame: np.ndarray | None
    agent_id: np.ndarray
    positions: np.ndarray
    probs: np.ndarray | None = None
    mode_valid: np.ndarray | None = None
    headings: np.ndarray | None = None
    scales: np.ndarray | None = None
    stride: int = 1
    joint: bool = False
    as_given: bool = False
    lists_absent: bool = False
    position_type: str = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        given_type = str(getattr(self.positions, "dtype", "float64"))
        object.__setattr__(self, "position_type", given_type.removeprefix("torch."))
        present = [name for name in RANKS if getattr(self, name) is not None]
        for name in present:
            object.__setattr__(self, name, _plain_array(getattr(self, name)))
        shape = self.positions.shape
        if len(shape) != 4 or shape[-1] != 2 or 0 in shape:
            raise InputError(
                f"{self.source}: positions has shape {shape}, expected [agents, modes, steps, 2]"
            )
        check_limit(shape[1], MAX_MODES, f"modes in {self.source}")
        for name in present:
            if (found := getattr(self, name).shape) != (expected := shape[: RANKS[name]]):
                raise InputError(f"{self.source}: {name} has shape {found}, expected {expected}")

    def name_row(self, row: int) -> str:
        """How messages name the agent in this row."""
        scene = self.recording[row]
        place = f"scene {scene}" if self.frame is None else scene_name(scene, self.frame[row])
        return f"agent {self.agent_id[row]} of {place}"

    def refuse(self, bad: np.ndarray | np.bool, fault: str) -> None:
        """Raises if any row is `bad`, naming the first."""
        if bad.any():
            others = f" ({bad.sum():,} agents in all)" if bad.sum() > 1 else ""
            raise InputError(f"{self.source}: {self.name_row(int(bad.argmax()))} {fault}{others}")

    @property
    def counted_modes(self) -> np.ndarray:
        """`[N, K]` the modes that exist."""
        return counted_modes(self.mode_valid, self.positions.shape[:2])

    def per_mode(self) -> dict[str, np.ndarray]:
        """The `[N, K, ...]` arrays that are present."""
        arrays = {name: getattr(self, name) for name, rank in RANKS.items() if rank > 1}
        return {name: array for name, array in arrays.items() if array is not None}


def counted_modes(mode_valid: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    """The modes that exist: all of `shape`, if there is no mask."""
    return np.ones(shape, bool) if mode_valid is None else to_numpy(mode_valid).astype(bool, copy=False)


def numbered_alike(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """A number for each value of both, the same for 7, 7.0 and "7"."""
    arrays = [ours, theirs]
    for side, array in enumerate(arrays):
        if array.dtype.kind == "f":
            whole = (np.abs(array) < 2**53).all() and (array == np.rint(array)).all()
            arrays[side] = array.astype(np.int64) if whole else array.round(6)
    if any(array.dtype.kind in "SUTO" for array in arrays):
        arrays = [array.astype(str, copy=False) for array in arrays]
    values = np.concatenate(arrays)
    if values.dtype.kind in "iu" and int(values.max()) - int(values.min()) < len(values):
        return (values - values.min()).astype(np.int64)
    # Recordings and frames come in runs, and only the first of each run is sorted.
    starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
    return np.repeat(np.unique(values[starts], return_inverse=True)[1], np.diff(starts, append=len(values)))


def _plain_array(values: ArrayLike) -> np.ndarray:
    """NumPy itself can neither save nor promote JAX's bfloat16, so that becomes float32."""
    array = to_numpy(values)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
