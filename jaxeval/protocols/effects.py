"""Refuses a metric or a rule that was asked for and can change nothing in the report.

This waits until there is something to score, since a rule may be set before its metric is added.
"""

from jaxeval.errors import InputError
from jaxeval.protocols.measures import MEASURES
from jaxeval.protocols.rules import Rules, presets
from jaxeval.protocols.selection import Inputs

# A metric reads a rule if its key or its meaning states the rule, by this placeholder.
_STATED_AS = {
    "miss_threshold_m": "{missed}",
    "miss_rule": "{missed}",
    "miss_inclusive": "{missed}",
    "collision_threshold_m": "{near}",
    "ade_mode": "{ade}",
    "brier_mode": "{brier}",
}


def check_effects(rules: Rules, inputs: Inputs) -> None:
    """Refuses what was changed or added in vain. What comes with the preset is never refused."""
    origins = presets(rules.name).values()
    for rule, reason in _idle_rules(rules).items():
        if all(getattr(rules, rule) != getattr(preset, rule) for preset in origins):
            raise InputError(f"{rule} has no effect on protocol {rules.name}: leave it out, or {reason}")

    modes = inputs.pred.shape[-3]
    needs = {name: MEASURES[name].needs for name in rules.metrics}
    lacking = {name: need for name, need in needs.items() if need and getattr(inputs, need) is None}
    for name in rules.metrics:
        added = all(name not in preset.metrics for preset in origins)
        if name in lacking and (added or name in rules.asked_for or len(lacking) == len(needs)):
            raise InputError(f"metric {name} needs {lacking[name]}, and none came: give {lacking[name]}")
        if added and not any(MEASURES[name].applies(rules, k, modes) for k in rules.depths(modes)):
            raise InputError(f"metric {name} has no value for forecasts of {modes} modes: leave it out")


def _idle_rules(rules: Rules) -> dict[str, str]:
    """The rules that nothing reads, each with what would make it count."""
    idle = {}
    for rule, placeholder in _STATED_AS.items():
        readers = [name for name, m in MEASURES.items() if any(placeholder in c.meaning for c in m.metrics)]
        if not set(readers) & set(rules.metrics):
            idle[rule] = f"add a metric that reads it ({', '.join(readers)})"
    if not any("{k}" in MEASURES[name].metrics[0].key or name == "heading" for name in rules.metrics):
        idle["top_k"] = "add a metric of the best of k modes, such as min_ade"
    if rules.top_k and rules.max_modes:
        idle["max_modes"] = "set top_k=(), since top_k decides which modes are kept"
    if not (rules.top_k or rules.max_modes or rules.always_rank):
        idle["probability_ties"] = "have the modes ranked, with top_k or always_rank"
    return idle
