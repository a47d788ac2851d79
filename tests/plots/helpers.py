import numpy as np
import pymc as pm
from arviz_base import from_dict

#: Invalid as mathematics, and markup as HTML.
ODD = r"$$\oops{$$ <b>x</b> \(a\)"


def normal_mean(centre):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", centre, 1), 1, observed=[0.3, 1, 2])
    return model


def exact_draws(labels, **values):
    dims = {name: ["g"] for name in values}
    return from_dict({"posterior": values}, coords={"g": labels}, dims=dims)


def marks(collection, panel, function):
    """What the "none" back end recorded."""
    return [mark for mark in collection.get_target(panel, {}) if mark["function"] == function]


def by_row(collection, panel, part):
    """A part's x, by the label of its row."""
    [ticks], points = marks(collection, panel, "yticks"), collection.get_viz(part, panel)
    labels = dict(zip(ticks["ticks"], ticks["labels"], strict=True))
    return {labels[y]: x for x, y in zip(points["x"], points["y"], strict=True)}


def moments(area):
    """The mass, mean and standard deviation of a filled curve."""
    x, y = area["x"], area["y_top"]
    mass, first, second = (np.trapezoid(y * x**k, x) for k in range(3))
    return mass, first / mass, np.sqrt(second / mass - (first / mass) ** 2)


def heading(collection):
    return collection.get_viz("figure_title")["string"]
