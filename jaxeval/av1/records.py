"""Argoverse 1's protocol."""

from jaxeval.data.records import ProtocolRecord

RECORDS = (ProtocolRecord("av1", "Argoverse 1's leaderboard"),)
