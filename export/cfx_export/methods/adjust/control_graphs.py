"""The runtime's controls and measures as expressions. Pictures are [N, C, H, W] in 0..1."""

import numpy as np
from numpy.typing import NDArray

from cfx_export.graphs.values import Pullback, Value, integers, op, where
from cfx_export.methods.pictures import pixel_port, unit_value
from cfx_runtime.adjustments import controls
from cfx_runtime.adjustments.controls import FLOOR, LEAST_RESPONSE, TINT, WARMTH
from cfx_runtime.inputs.preprocessing import Preprocessing

_BLUR = (np.outer([1, 2, 1], [1, 2, 1]) / 16).astype(np.float32)


class Picture:
    """The given pixels, of which only `region`, [N, H, W], may change.

    Amounts are [N, controls]. Three controls add some of a part of the picture to it, and the
    others then multiply it.
    """

    def __init__(self, preprocessing: Preprocessing, region: Value) -> None:
        height, width, self._channels = shape = preprocessing.shape
        self._size, self.controls = (height, width), controls.controls_for(self._channels)
        self.highest = int(np.iinfo(preprocessing.dtype).max)
        self.unit = unit = unit_value(pixel_port("pixels", shape, preprocessing.bits))
        self._brightest = op("Max", unit, preprocessing.white / self.highest)
        self._region = region.reshape_rows(1, height, width)
        self._grey = unit.reduce("Mean", 1)
        detail = unit - _blurred(_blurred(unit, self._channels), self._channels)
        self._parts = {"contrast": self._grey - _mean(self._grey), "sharpness": detail}
        self._bands = self._finest_and_middling(self._grey)
        self._response = self._response_to(detail.reduce("Mean", 1))
        self._from_centre = controls.from_centre(height, width)
        # For an amount of 1, the logarithm of each channel's gain.
        self._log_gains = np.zeros((len(self.controls), self._channels), np.float32)
        self._log_gains[self.controls.index("brightness")] = 1
        if self._channels == 3:
            colour = unit - self._grey
            self._parts["saturation"] = colour - _channel_means(colour)
            self._log_gains[self.controls.index("warmth")] = WARMTH
            self._log_gains[self.controls.index("tint")] = TINT

    def levels(self, amounts: Value) -> tuple[Value, Pullback]:
        """The adjusted picture in whole levels, and the way back from a gradient for 0..1.

        The gradient passes the rounding as if it were not there.
        """
        added, rates = self.unit, {}
        for name, part in self._parts.items():
            rates[name] = op("Exp", self._amount(amounts, name))
            share = rates[name] - 1
            if name == "sharpness":  # No more than all of the detail can be taken away.
                share /= self._response
                rates[name] = where(share < -1, 0.0, rates[name] / self._response)
                share = op("Max", share, -1.0)
            added += part * share
        gain = op("Exp", amounts @ self._log_gains).reshape_rows(self._channels, 1, 1)
        gain *= op("Exp", self._amount(amounts, "vignette") * self._from_centre)
        changed = added * gain
        clipped = op("Min", op("Relu", changed), self._brightest)

        def pullback(gradient: Value) -> Value:
            of_added = where(op("Equal", clipped, changed), gradient, 0.0) * self._region * gain
            of_log_gain = of_added * added
            sums = {x: _sum(of_added * part) * rates[x] for x, part in self._parts.items()}
            sums["vignette"] = _sum(of_log_gain * self._from_centre)
            slopes = of_log_gain.sum(3).sum(2, 3, keep=False) @ self._log_gains.T.copy()
            for name, total in sums.items():
                slopes += total.reshape_rows(1) * self._one_hot(name)
            return slopes

        inside = self.unit + (clipped - self.unit) * self._region
        return op("Round", inside * self.highest), pullback

    def measures(self) -> Value:
        """[N, controls]"""
        brightness = _log(_mean(self._grey))
        outer, inner = (
            _log(_sum(self._grey * weights)) for weights in controls.ring_weights(*self._size)
        )
        finest, middling = self._bands
        measures = {
            "brightness": brightness,
            "contrast": _log_size(self._parts["contrast"]) - brightness,
            "sharpness": _log_size(finest) - _log_size(middling),
            "vignette": (outer - inner) / controls.ring_distance(*self._size),
        }
        if self._channels == 3:
            means = _log(_channel_means(self.unit)).reshape_rows(3)
            measures["warmth"] = means @ np.array([[1], [0], [-1]], np.float32)
            measures["tint"] = means @ np.array([[-0.5], [1], [-0.5]], np.float32)
            measures["saturation"] = _log_size(self._parts["saturation"]) - brightness
        return op("Concat", *(measures[name].reshape_rows(1) for name in self.controls), axis=1)

    def _response_to(self, detail: Value) -> Value:
        finest, middling = (
            _mean(own * added) / op("Max", _mean(own * own), FLOOR**2)
            for own, added in zip(self._bands, self._finest_and_middling(detail), strict=True)
        )
        return op("Max", finest - middling, LEAST_RESPONSE)

    def _finest_and_middling(self, grey: Value) -> tuple[Value, Value]:
        block = [controls.middling_block(*self._size)] * 2
        small = op("AveragePool", grey, kernel_shape=block, strides=block)
        return grey - _blurred(grey, 1), small - _blurred(small, 1)

    def _amount(self, amounts: Value, name: str) -> Value:
        return (amounts @ self._one_hot(name).T.copy()).reshape_rows(1, 1, 1)

    def _one_hot(self, name: str) -> NDArray[np.float32]:
        return np.array([[each == name for each in self.controls]], np.float32)


def _blurred(planes: Value, channels: int) -> Value:
    wide = op("Pad", planes, integers(0, 0, 1, 1, 0, 0, 1, 1), mode="edge")
    return op("Conv", wide, np.tile(_BLUR, (channels, 1, 1, 1)), group=channels)


def _sum(values: Value) -> Value:
    """Line by line, since one long sum in float32 would lose digits."""
    return values.sum(3).sum(1, 2)


def _mean(values: Value) -> Value:
    return values.reduce("Mean", 3).reduce("Mean", 1, 2)


def _channel_means(values: Value) -> Value:
    return values.reduce("Mean", 3).reduce("Mean", 2)


def _log(values: Value) -> Value:
    return op("Log", op("Max", values, FLOOR))


def _log_size(values: Value) -> Value:
    return _log(op("Sqrt", _mean(values * values)))
