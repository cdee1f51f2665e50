"""Warnings, pointed at the user's own line."""

import inspect
import warnings


class DataWarning(UserWarning):
    """Something was assumed about the data, or it does not look like what the model expects."""


class AccuracyWarning(UserWarning):
    """The quantized model does not follow the float one well on the calibration data."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
