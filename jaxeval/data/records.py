"""What a data set and a protocol declare. Flags, help, reading and checking all follow from it."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from jaxeval.data.predictions.value import Predictions
    from jaxeval.data.scenes import Info, Source
    from jaxeval.data.store.dataset import Dataset

TEXT_TABLE_NAMES = ("*.csv", "*.tsv", "*.txt", "*.dat", "*.tab")
PARQUET_NAMES = ("*.parquet", "*.pq")
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
NEIGHBOUR_METRIC = "neighbour_collisions"  # the one metric that reads unscored agents
# The loaders whose order of rows can stand in for ids. Each has windows of the same name.
ROW_ORDERS = ("social_gan",)


@dataclasses.dataclass(frozen=True)
class Option:
    """A keyword of a data set's reader, which is also a flag. Its default is the reader's own.

    Attributes:
        name: The keyword, and the flag without its dashes.
        type: What the flag's text is converted to.
        help: A sentence for `--help`.
    """

    name: str
    type: type[str] | type[int] | type[float] | type[bool]
    help: str


class Resampling(enum.Enum):
    """What a data set's intervals take to be independent."""

    TRACK = "one id in one recording, or the recording itself where each is a single scene"
    AGENT = "one id, which names the same agent in every recording"
    TRACK_IN_FILE = 'one id in one file, whose scenes overlap and are named "file/scene"'


@dataclasses.dataclass(frozen=True)
class DatasetRecord:
    """The declaration of a data set, which `register` takes.

    Attributes:
        name: What `prepare` and `--dataset` call it.
        summary: A few words for the help.
        read: `read(data, **options)` returns a `Source`. `data` is a `Path`, None, or what the user passed.
        options: The keywords of `read`.
        windows: The values of its `windows` option that a protocol may ask for.
        read_submission: `read_submission(path, data)` reads predictions in the benchmark's own format.
        check_submission: `check_submission(path, data, protocol)` raises `InputError` for what only the
            benchmark's server would refuse.
        resampling: What its confidence intervals resample.
        is_streamed: Whether its scenes are read a few at a time, so that reading can stop after the first
            ones.
        file_names: Shell patterns for the lower-case names of the files that `read` takes from a folder. The
            command line refuses to write a result under such a name, since the next run would read it as
            data. A pattern holds at any depth, unless it starts with "/". The default matches any table.
    """

    kind: ClassVar[str] = "data set"

    name: str
    summary: str
    read: Callable[..., "Source"]
    options: tuple[Option, ...] = ()
    windows: tuple[str, ...] = ()
    read_submission: Callable[[Path, "Dataset"], "Predictions"] | None = None
    check_submission: Callable[[Path, "Dataset", str], None] | None = None
    resampling: Resampling = Resampling.TRACK
    is_streamed: bool = False
    file_names: tuple[str, ...] = (*TEXT_TABLE_NAMES, *PARQUET_NAMES)

    @property
    def file_patterns(self) -> tuple[str, ...]:
        """The patterns of `file_names`, each also with the suffixes of compressed files."""
        return tuple(name + suffix for name in self.file_names for suffix in ("", *COMPRESSED_SUFFIXES))

    @property
    def option_names(self) -> list[str]:
        """The keywords of `read`."""
        return [option.name for option in self.options]


@dataclasses.dataclass(frozen=True)
class ProtocolRecord:
    """The declaration of a named way of scoring, which `register` takes.

    Attributes:
        name: What `evaluate` and `--protocol` call it.
        summary: A few words for the help.
        rules: The fields of its `Protocol`, by name. They include `metrics`.
        windows: The windows that it needs, from a data set that has a choice of them.
        joint_form: The protocol that takes its place for forecasts that say they are joint.
        stride: With n, only every n-th step is scored, so a forecast may hold just those steps.
        scorer: `scorer(info, name, settings)` gives a `Scorer`, for metrics that no rules can express.
        for_arrays: If it has a scorer, the name of the function that scores plain arrays, for messages.
    """

    kind: ClassVar[str] = "protocol"

    name: str
    summary: str
    rules: Mapping[str, object] = dataclasses.field(default_factory=dict)
    windows: str | None = None
    joint_form: str | None = None
    stride: int = 1
    scorer: Callable[["Info", str, object], object] | None = None
    for_arrays: str = ""

    @property
    def multi_agent(self) -> bool:
        """Whether it also scores the agents whose role is `Role.SECONDARY`."""
        return bool(self.rules.get("joint"))

    @property
    def neighbours(self) -> bool:
        """Whether it reads forecasts for unscored agents."""
        metrics = self.rules.get("metrics")
        return isinstance(metrics, tuple | list) and NEIGHBOUR_METRIC in metrics


SPLIT = Option("split", str, "train, val or test.")
SEED = Option("seed", int, "Seeds the simulation.")
CONTEXT = Option("context", bool, "Keep the agents that no protocol scores, which only predictors read.")
MAPS = Option("maps", bool, "Read the maps too.")
UNITRAJ_OPTIONS = (
    Option("windows", str, "The benchmark's own (default), or unitraj."),
    Option("agent_types", str, "For unitraj's windows, the types to score, with commas; vehicle by default."),
    Option("start_frame", int, "For unitraj's windows, their first step; 0 by default."),
)
