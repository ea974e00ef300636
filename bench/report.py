"""Writes rows as lines for the terminal, and as the manual's tables and chart."""

import math
import re
from html import escape
from pathlib import Path

from harness import Row, Timing

Runs = dict[int, list[Row]]  # by the number of threads

COLOURS = ("#2a6fb0", "#e08a1e")


def duration(seconds: float) -> str:
    scale, unit = (1e9, "ns") if seconds < 1e-6 else (1e6, "µs") if seconds < 1e-3 else (1e3, "ms")
    value = seconds * scale
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def time_text(timing: Timing | None) -> str:
    return f"{duration(timing.seconds)} ±{timing.spread:.0%}" if timing else ""


def memory_text(row: Row) -> str:
    peaks = [timing.peak_bytes if timing else None for timing in (row.own_timing, row.peer_timing)]
    if peaks[0] is None or max(peak or 0 for peak in peaks) < 2**21:
        return ""
    return " / ".join("?" if peak is None else f"{peak / 2**20:.0f}" for peak in peaks)


def share_text(row: Row) -> str:
    return f"{row.share_of_limit:.0%} of {row.limit}" if row.limit else ""


def ratio_text(ratio: float) -> str:
    """Rounded down, so that a miss never reads as its target."""
    decimals = 2 if ratio < 10 else 0
    return f"{math.floor(ratio * 10**decimals) / 10**decimals:.{decimals}f}"


def threads_text(threads: int) -> str:
    return f"{threads} thread" + "s" * (threads > 1)


def line(row: Row) -> str:
    verdict = "" if row.target is None else f"{row.target:g} {'MISSED' if row.is_missed else 'met'}"
    times = f"{time_text(row.own_timing)}, {row.peer} {time_text(row.peer_timing)}" if row.own_timing else row.peer
    memory = memory_text(row) and f"{memory_text(row)} MB"
    details = "; ".join(filter(None, [times, memory, share_text(row)]))
    return f"{row.name.replace('`', ''):<56} {ratio_text(row.ratio):>6}  {verdict:<12} {details}"


def table(rows: list[Row]) -> str:
    lines = ["| Work | Ratio | Target | Tenon | Peer | Its time | Peak MB | Share |", "|---" * 8 + "|"]
    for row in rows:
        ratio = f"**{ratio_text(row.ratio)}**" if row.is_missed else ratio_text(row.ratio)
        target = "" if row.target is None else f"{row.target:g}"
        times = [time_text(row.own_timing), row.peer, time_text(row.peer_timing)]
        lines.append("| " + " | ".join([row.name, ratio, target, *times, memory_text(row), share_text(row)]) + " |")
    return "\n".join(lines)


def tables(runs: Runs, headlines: bool, heading: str) -> str:
    return "\n\n".join(
        f"{heading} {threads_text(threads)}\n\n{table([row for row in rows if row.is_headline == headlines])}"
        for threads, rows in runs.items()
    )


def chart(runs: Runs) -> str:
    """A dot for each ratio on a logarithmic axis, with a tick at its target."""
    columns = [[row for row in rows if row.is_headline] for rows in runs.values()]
    left, octave, top, step, lowest, highest = 470, 56, 44, 20, -1, 6
    width, bottom = left + (highest - lowest) * octave + 24, top + step * len(columns[0])

    def place(ratio: float) -> float:
        return round(left + (min(max(math.log2(ratio), lowest), highest) - lowest) * octave, 1)

    def text(x: float, y: float, words: str, anchor: str, colour: str = "#222") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'

    def stroke(x: float, first: float, last: float, colour: str) -> str:
        return f'<path d="M{x} {first}V{last}" stroke="{colour}"/>'

    parts = ['<rect width="100%" height="100%" fill="#fff"/>']
    parts.append(text(left - 12, 20, "The peer's time over Tenon's", "end"))
    for i, (threads, colour) in enumerate(zip(runs, COLOURS, strict=False)):
        parts.append(text(left + 90 * i, 20, f"● {threads_text(threads)}", "start", colour))
    parts.append(text(left + 90 * len(runs), 20, "| target", "start"))
    for power in range(lowest, highest + 1):
        parts.append(stroke(place(2**power), top - 12, bottom - 6, "#888" if power == 0 else "#e4e4e4"))
        parts.append(text(place(2**power), bottom + 10, f"{2**power:g}", "middle"))
    for i, first in enumerate(columns[0]):
        y = top + step * i
        parts.append(text(left - 12, y + 4, first.name.replace("`", ""), "end"))
        if first.target:
            parts.append(stroke(place(first.target), y - 8, y + 8, "#000"))
        for column, colour, shift in zip(columns, COLOURS, (-2, 2), strict=False):
            ratios = [row.ratio for row in column if row.name == first.name]
            parts += [f'<circle cx="{place(ratio)}" cy="{y + shift}" r="4" fill="{colour}"/>' for ratio in ratios]
    size = f'width="{width}" height="{bottom + 22}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def replace_part(page: Path, text: str) -> None:
    marks = re.compile(r"(<!-- make bench writes this -->\n).*(<!-- up to here -->)", re.DOTALL)
    written, count = marks.subn(lambda found: f"{found[1]}\n{text}\n\n{found[2]}", page.read_text())
    if count != 1:
        raise ValueError(f"{page} has lost the marks between which its tables go")
    page.write_text(written)


def write_manual(docs: Path, runs: Runs, setting: str) -> None:
    replace_part(docs / "performance.md", f"{setting}\n\n{tables(runs, True, '###')}")
    replace_part(docs / "performance-rows.md", tables(runs, False, "##"))
    (docs / "performance.svg").write_text(chart(runs))
