"""`{seed}` and `--seeds`: several training runs of one model."""

from collections.abc import Sequence

from absl import flags

from jaxeval.errors import InputError

SEED = "{seed}"


def define(values: flags.FlagValues) -> None:
    seeds = "The training runs, such as 0,1,2. Each takes the place of {seed} in a model's name in turn."
    flags.DEFINE_list("seeds", [], seeds, values)


def runs_of(values: flags.FlagValues, models: Sequence[str]) -> list[list[str]]:
    """For each model as a flag gives it, the text of each of its runs."""
    seeds, trained = [seed for seed in values.seeds if seed], [text for text in models if SEED in text]
    if trained and not seeds:
        raise InputError(f"{trained[0]} has {SEED} in it: name the training runs, as in --seeds=0,1,2")
    if seeds:
        from jaxeval.comparison.runs import MAX_RUNS
        from jaxeval.limits import check_limit

        check_limit(len(seeds), MAX_RUNS, "seeds")
        if not trained:
            raise InputError(f"--seeds names training runs, but no model has {SEED} in its name")
        if repeated := [seed for seed in seeds if seeds.count(seed) > 1]:
            raise InputError(f"--seeds names {repeated[0]} twice, and one run must not count as two")
    return [[text.replace(SEED, seed) for seed in seeds] if SEED in text else [text] for text in models]
