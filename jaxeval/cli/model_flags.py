"""The models that `--predictor`, `--predictions` and `--models` name, with their placeholders filled in."""

import abc
import glob
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

from jaxeval.cli import data_flags, options, output, prediction_flags
from jaxeval.cli.predictors import LoadedPredictor, load_predictor, named_files
from jaxeval.errors import InputError

if TYPE_CHECKING:
    from jaxeval.data.store.dataset import Dataset
    from jaxeval.evaluation.models import Model, OneModel

TEST_SCENE = "{test_scene}"


class ModelSource(abc.ABC):
    """One model, as a flag gives it."""

    def __init__(self, text: str) -> None:
        self.text = text

    def texts(self, data: "Dataset | None") -> list[str]:
        """Its text, or one for each fold. Without data, no fold is known yet."""
        from jaxeval.evaluation.folds import fold_rows
        from jaxeval.results.report import ALL

        if TEST_SCENE not in self.text:
            return [self.text]
        folds = [] if data is None else list(fold_rows(data))
        if folds == [ALL]:
            raise InputError(f"{self.text} has {TEST_SCENE} in it, but this data has no folds")
        return [self.text.replace(TEST_SCENE, fold) for fold in folds]

    def model(self, values: flags.FlagValues, data: "Dataset") -> "Model":
        from jaxeval.evaluation.folds import fold_rows

        if TEST_SCENE not in self.text:
            return self._one(values, self.text, data)
        return {
            fold: self._one(values, self.text.replace(TEST_SCENE, fold), data.select(rows=[row]))
            for fold, row in fold_rows(data).items()
        }

    @abc.abstractmethod
    def files(self, data: "Dataset | None") -> list[str]:
        """What it is known to read."""

    @abc.abstractmethod
    def load(self, data: "Dataset | None") -> None:
        """Runs the user's code, if there is any."""

    def reads_neighbours(self) -> bool:
        return False

    def needs_maps(self) -> bool:
        return False

    @abc.abstractmethod
    def _one(self, values: flags.FlagValues, text: str, data: "Dataset") -> "OneModel": ...


class FileSource(ModelSource):
    """Predictions. They are read only when they are scored, so that one model's are in memory at a time."""

    def files(self, data: "Dataset | None") -> list[str]:
        return self.texts(data)

    def load(self, data: "Dataset | None") -> None:
        if missing := [path for path in self.files(data) if not os.path.exists(os.path.expanduser(path))]:
            raise InputError(f"{missing[0]} does not exist")

    def _one(self, values: flags.FlagValues, text: str, data: "Dataset") -> "OneModel":
        return prediction_flags.read(values, text, data)


class PredictorSource(ModelSource):
    """A baseline, or the user's code."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._loaded: dict[str, LoadedPredictor] = {}

    def files(self, data: "Dataset | None") -> list[str]:
        named = [path for text in self.texts(data) for path in named_files(text)]
        return [*named, *(path for loaded in self._loaded.values() for path in loaded.files)]

    def load(self, data: "Dataset | None") -> None:
        for text in self.texts(data):
            if text not in self._loaded:
                self._loaded[text] = load_predictor(text)

    def reads_neighbours(self) -> bool:
        from jaxeval.evaluation.models import reads_neighbours

        return not self._loaded or any(reads_neighbours(one.predictor) for one in self._loaded.values())

    def needs_maps(self) -> bool:
        from jaxeval.evaluation.models import needs_maps

        return any(needs_maps(one.predictor) for one in self._loaded.values())

    def _one(self, values: flags.FlagValues, text: str, data: "Dataset") -> "OneModel":
        return self._loaded[text].predictor


def file_or_predictor(text: str) -> ModelSource:
    from jaxeval.baselines import BASELINES

    if text in BASELINES:
        return PredictorSource(text)
    if glob.glob(glob.escape(os.path.expanduser(text)).replace(TEST_SCENE, "*")):
        return FileSource(text)
    if ":" not in text:
        raise InputError(f"{text} is no file, no module:function, and none of {', '.join(BASELINES)}")
    return PredictorSource(text)


def load_data(
    values: flags.FlagValues, sources: Sequence[ModelSource], *, context: bool = False
) -> "Dataset":
    """Loads the models and the data. Each file that a model reads is guarded as soon as it is known."""
    guarded: list[str] | None = None

    def guard(data: "Dataset | None") -> None:
        nonlocal guarded
        files = list(dict.fromkeys(path for source in sources for path in source.files(data)))
        if files != guarded:
            output.check_destinations(values, guarded := files)

    def load_models(data: "Dataset | None") -> None:
        guard(data)
        for source in sources:
            source.load(data)
        guard(data)

    load_models(None)
    context = context or any(source.reads_neighbours() for source in sources)
    maps = "off_road" in options.metric_names(values) or any(source.needs_maps() for source in sources)
    data = data_flags.load(values, context=context, maps=maps)
    load_models(data)  # only the data can say which folds there are
    return data
