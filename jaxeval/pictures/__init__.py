"""Pictures of results: matplotlib functions, and one HTML page with them all. Needs the `plot` extra."""

from jaxeval.errors import require

require("matplotlib", extra="plot")

from jaxeval.pictures.charts import plot_calibration, plot_distribution, plot_horizon, plot_slices  # noqa: E402
from jaxeval.pictures.page import write_page  # noqa: E402
from jaxeval.pictures.scene import plot_scene  # noqa: E402

__all__ = ["plot_calibration", "plot_distribution", "plot_horizon", "plot_scene", "plot_slices", "write_page"]
