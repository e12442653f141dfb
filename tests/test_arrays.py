import numpy as np
import pytest

from jaxeval.arrays import subtract_origin

LAYOUTS = {
    "contiguous": lambda points: points,
    "by column": np.asfortranarray,
    "every other step": lambda points: points[:, :, ::2],
    "one mode repeated": lambda points: np.broadcast_to(points[:, :1], points.shape),
    "x and y reversed": lambda points: points[..., ::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["<f8", ">f8", "f4", "i8"])
@pytest.mark.parametrize("dimensions", [2, 3])
def test_an_origin_is_subtracted_before_the_points_are_narrowed(layout, dtype, dimensions):
    random = np.random.default_rng(0)
    origin = random.normal(4e6, 100, (5, 1, 1, dimensions))
    points = LAYOUTS[layout](random.normal(4e6, 100, (5, 7, 11, dimensions)).astype(dtype))
    if dtype != "i8" and points.flags.writeable:
        points[0, 0, 0, 0], points[1, 0, 0, 1] = np.nan, np.inf  # which must spare the other coordinate
    found = subtract_origin(points, origin, np.empty(points.shape, np.float32))
    np.testing.assert_array_equal(found, (points.astype(float) - origin).astype(np.float32), strict=True)
