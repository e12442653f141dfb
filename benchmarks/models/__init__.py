"""Compact reference forecasters, trained and scored through jaxeval."""

from jaxeval.errors import require

require("equinox", extra="models")
require("optax", extra="models")
