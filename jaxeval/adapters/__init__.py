"""A tally in the shape that other libraries expect. Each module imports only its own library."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxeval.errors import InputError
from jaxeval.metrics.inputs import as_array, check_shape
from jaxeval.protocols.protocol import Protocol
from jaxeval.protocols.tally import Tally

_ARRAYS = list(inspect.signature(Protocol.tally).parameters)[1:]


def tally_outputs(protocol: Protocol, outputs: Mapping[str, Any]) -> Tally:
    """The tally of a model's outputs, which are named as the arguments of `Protocol.tally`."""
    return protocol.tally(**tally_arguments(outputs))


def tally_arguments(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """The outputs that `Protocol.tally` takes. Others are ignored, as every metric is given every output.

    A mask under another name would then go unread, so `valid` is required, though it may be None. A `mask`,
    by which clu marks the real examples of a padded batch, applies as well.
    """
    if missing := [name for name in ("pred", "target", "valid") if name not in outputs]:
        raise InputError(f"the outputs have no {missing[0]}: they are {', '.join(outputs)}")
    arrays = {name: outputs[name] for name in _ARRAYS if name in outputs}
    if (mask := as_array(outputs.get("mask"))) is not None:
        steps, valid = as_array(arrays["target"]).shape[:-1], as_array(arrays["valid"])
        check_shape("valid", valid, steps, f"target with leading shape {steps}")
        check_shape("mask", mask, steps[: max(mask.ndim, 1)], f"target with leading shape {steps}")
        kept = mask.astype(bool).reshape(mask.shape + (1,) * (len(steps) - mask.ndim))
        arrays["valid"] = kept & (np.ones(steps, bool) if valid is None else valid.astype(bool))
    return arrays
