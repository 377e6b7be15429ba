"""Affine maps. Any chain of crops, resizes, flips and turns folds into one."""

import math
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Doubles

Number = Any  # one number; or, where many small images are transformed at once, an array with one for each


class Warp(msgspec.Struct, frozen=True, gc=False):
    """An affine map, written backwards: from a point (u, v) of the result to the point that it shows,

        (x + u * x_step + v * x_skew,  y + u * y_skew + v * y_step).

    That is the direction in which pixels are sampled. Only an upright warp may hold arrays.
    """

    x: Number = 0.0
    y: Number = 0.0
    x_step: Number = 1.0
    y_step: Number = 1.0
    x_skew: float = 0.0
    y_skew: float = 0.0

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> Self:
        """From a 2 x 3 or 3 x 3 matrix that takes a point (x, y, 1) to its place in the result, as OpenCV's do."""
        rows = np.asarray(matrix, np.float64)
        is_affine = rows.shape == (2, 3) or (rows.shape == (3, 3) and np.allclose(rows[2], (0, 0, 1)))
        if is_affine:
            # The sine of a half turn is not quite 0.
            numbers = [0.0 if abs(number) < 1e-12 else number for number in rows[:2].ravel().tolist()]
            x_step, x_skew, x, y_skew, y_step, y = numbers
            forward = cls(x, y, x_step, y_step, x_skew, y_skew)
            if all(abs(number) < 1e12 for number in numbers) and abs(forward.determinant) > 1e-10:
                return forward.inverse()
        raise ValueError(f"matrix must be an affine 2 x 3 or 3 x 3 matrix with an inverse, not {rows.tolist()}.")

    @property
    def is_upright(self) -> bool:
        """Whether rows stay rows: it only shifts, stretches and mirrors."""
        return not (self.x_skew or self.y_skew)

    @property
    def is_sideways(self) -> bool:
        """Whether rows become columns, as after a quarter turn."""
        return bool(self.x_skew) and not (self.x_step or self.y_step)

    @property
    def determinant(self) -> float:
        """The source's area for each pixel of the result. It is negative in a mirror."""
        return self.x_step * self.y_step - self.x_skew * self.y_skew

    @property
    def shrink(self) -> float:
        """How many source pixels one pixel of the result spans, along the source's axis where that is least."""
        return min(math.hypot(self.x_step, self.x_skew), math.hypot(self.y_step, self.y_skew))

    def then(self, later: "Warp") -> "Warp":
        """The warp that does this one, and `later` to its result."""
        if not (self.x_skew or self.y_skew or later.x_skew or later.y_skew):
            x = self.x + later.x * self.x_step
            y = self.y + later.y * self.y_step
            return Warp(x, y, self.x_step * later.x_step, self.y_step * later.y_step)
        x, y = self.source_point(later.x, later.y)
        return Warp(
            x,
            y,
            x_step=self.x_step * later.x_step + self.x_skew * later.y_skew,
            y_step=self.y_skew * later.x_skew + self.y_step * later.y_step,
            x_skew=self.x_step * later.x_skew + self.x_skew * later.y_step,
            y_skew=self.y_skew * later.x_step + self.y_step * later.y_skew,
        )

    def inverse(self) -> Self:
        if self.is_upright:
            return type(self)(-self.x / self.x_step, -self.y / self.y_step, 1 / self.x_step, 1 / self.y_step)
        determinant = self.determinant
        x_step, y_step = self.y_step / determinant, self.x_step / determinant
        x_skew, y_skew = -self.x_skew / determinant, -self.y_skew / determinant
        x = -(self.x * x_step + self.y * x_skew)
        y = -(self.x * y_skew + self.y * y_step)
        return type(self)(x, y, x_step, y_step, x_skew, y_skew)

    def source_point(self, u: Number, v: Number) -> tuple[Number, Number]:
        """The point that (u, v) shows. Both may be arrays or tensors."""
        return self.x + u * self.x_step + v * self.x_skew, self.y + u * self.y_skew + v * self.y_step

    def transposed_source(self) -> "Warp":
        """The same result, from a source whose rows and columns are swapped."""
        return Warp(self.y, self.x, x_step=self.y_skew, y_step=self.x_skew, x_skew=self.y_step, y_skew=self.x_step)

    def rows(self) -> list[tuple[float, float, float]]:
        return [(self.x_step, self.x_skew, self.x), (self.y_skew, self.y_step, self.y)]

    def coefficients(self) -> Doubles:
        """[2, 3], so that a source point is `coefficients @ (u, v, 1)`."""
        return np.array(self.rows(), np.float64)


IDENTITY = Warp()


def mirror(width: Number, where: Number = True) -> Warp:
    """Swaps left and right in a picture of that width. `where` may say for each of many whether to."""
    return Warp(x=where * width, x_step=1.0 - 2 * where)
