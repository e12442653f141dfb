"""A tally in the shape that other libraries expect. Each module imports only its own library."""

import inspect
from collections.abc import Mapping
from typing import Any

from jaxeval.errors import InputError
from jaxeval.protocols.protocol import Protocol
from jaxeval.protocols.tally import Tally

_ARRAYS = list(inspect.signature(Protocol.tally).parameters)[1:]


def tally_outputs(protocol: Protocol, outputs: Mapping[str, Any]) -> Tally:
    """Collections hand every output to every metric, so other names pass.

    That would let a mask under another name go unread, so `valid` has to be there, if only as None.
    """
    if missing := [name for name in ("pred", "target", "valid") if name not in outputs]:
        raise InputError(f"the outputs have no {missing[0]}: they are {', '.join(outputs)}")
    return protocol.tally(**{name: outputs[name] for name in _ARRAYS if name in outputs})
