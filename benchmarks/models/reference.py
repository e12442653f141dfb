"""What every reference model tells jaxeval about itself."""

import dataclasses

import equinox as eqx


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The data that a model is for. `trained_on` is None where that is not known."""

    obs_len: int = 8
    pred_len: int = 12
    dt: float = 0.4
    trained_on: tuple[str, ...] | None = None


class ReferenceModel(eqx.Module):
    settings: eqx.AbstractVar[Settings]

    @property
    def trained_on(self) -> tuple[str, ...] | None:
        return self.settings.trained_on

    @property
    def expects(self) -> dict[str, float | str]:
        return {"dt": self.settings.dt, "unit": "m"}
