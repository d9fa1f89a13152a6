"""Line charts over time, as SVG that needs no script. Colours come from the page's styles."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import pairwise
from typing import NamedTuple

from nexusnotify_tools.axes import Axis, linear_axis, logarithmic_axis

Points = Sequence[tuple[float, float]]

COLOURS = 8
_WIDTH, _HEIGHT = 900, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 885, 10, 185


class Band(NamedTuple):
    start_s: float
    end_s: float
    label: str


def line_chart(
    title: str,
    lines: Mapping[str, Points],
    length_s: float,
    bands: Sequence[Band],
    *,
    step_s: float,
    logarithmic: bool = False,
) -> str:
    """A line is broken where points that should be `step_s` apart are missing."""
    values = [value for points in lines.values() for _, value in points]
    vertical = logarithmic_axis(values) if logarithmic else linear_axis(max(values, default=0), 4)
    horizontal = linear_axis(length_s, 12)._replace(high=length_s)
    parts = list(_bands(bands, horizontal))
    for tick in vertical.ticks:
        y = _y(vertical, tick)
        parts.append(f'<path class="grid" d="M{_LEFT} {y}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{tick:,.9g}</text>')
    legend = []
    for index, (name, points) in enumerate(lines.items()):
        path = "".join(
            ("L" if at - before <= 3 * step_s else "M")
            + f"{_x(horizontal, at)} {_y(vertical, value)}h0"  # h0 makes a lone point a dot
            for (before, _), (at, value) in pairwise([(-math.inf, 0), *points])
        )
        parts.append(f'<path class="line c{index % COLOURS}" d="{path}"/>')
        legend.append(f'<span class="key c{index % COLOURS}">{escape(name)}</span>')
    drawing = _svg(title, _HEIGHT, [*parts, *_time_labels(horizontal, _BOTTOM)])
    return f"<figure><figcaption>{escape(title)}{''.join(legend)}</figcaption>{drawing}</figure>"


def band_chart(title: str, bands: Sequence[Band], length_s: float) -> str:
    """A labelled bar for each band, on the same time axis as the line charts."""
    horizontal, parts, row = linear_axis(length_s, 12)._replace(high=length_s), [], 22
    for index, band in enumerate(bands):
        left, right, top = _x(horizontal, band.start_s), _x(horizontal, band.end_s), index * row
        # The label runs towards the middle, where there is room for it.
        x, anchor = (left + 5, "start") if left < _WIDTH * 0.7 else (right - 5, "end")
        parts += [
            f'<rect class="bar" x="{left}" y="{top}" width="{max(right - left, 2):.1f}" '
            f'height="{row - 3}" rx="3"/>',
            f'<text class="label" x="{x}" y="{top + 14}" text-anchor="{anchor}">'
            f"{escape(band.label)}</text>",
        ]
    bottom = len(bands) * row
    drawing = _svg(title, bottom + 25, [*parts, *_time_labels(horizontal, bottom)])
    return f"<figure><figcaption>{escape(title)}</figcaption>{drawing}</figure>"


def _svg(title: str, height: int, parts: Sequence[str]) -> str:
    opening = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">'
    return "\n".join([opening, *parts, "</svg>"])


def _bands(bands: Sequence[Band], horizontal: Axis) -> Iterator[str]:
    for band in bands:
        left, right = _x(horizontal, band.start_s), _x(horizontal, band.end_s)
        yield (
            f'<rect class="band" x="{left}" y="{_TOP}" width="{max(right - left, 2):.1f}" '
            f'height="{_BOTTOM - _TOP}"><title>{escape(band.label)}</title></rect>'
        )


def _time_labels(axis: Axis, top: int) -> Iterator[str]:
    for tick in axis.ticks:
        if tick <= axis.high:
            x = _x(axis, tick)
            yield f'<text x="{x}" y="{top + 18}" text-anchor="middle">{tick:g} s</text>'


def _x(axis: Axis, value: float) -> float:
    return round(_LEFT + axis.share(value) * (_RIGHT - _LEFT), 1)


def _y(axis: Axis, value: float) -> float:
    return round(_BOTTOM - axis.share(value) * (_BOTTOM - _TOP), 1)
