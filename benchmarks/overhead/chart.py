"""The benchmark's medians as one SVG: a panel of bars for each measure."""

from collections.abc import Mapping

_WIDTH, _BAR, _LABEL = 430, 20, 110


def chart(panels: Mapping[str, Mapping[str, float]]) -> str:
    height = 44 + _BAR * max(len(bars) for bars in panels.values())
    size = f'width="{_WIDTH * 2}" height="{height * -(-len(panels) // 2) + 10}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    parts.append(f'<rect {size} fill="#fff"/>')
    for position, (title, bars) in enumerate(panels.items()):
        left, top = 14 + _WIDTH * (position % 2), 24 + height * (position // 2)
        parts.append(f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>')
        for row, (name, value) in enumerate(bars.items(), 1):
            y, length = top + row * _BAR, max(1.0, 230 * value / max(bars.values()))
            colour = "#3b5bdb" if name in ("goalward", "declared") else "#adb5bd"
            parts += [
                f'<text x="{left}" y="{y}">{name}</text>',
                f'<rect x="{left + _LABEL}" y="{y - 11}" width="{length:.0f}" height="14" fill="{colour}"/>',
                f'<text x="{left + _LABEL + length + 6:.0f}" y="{y}">{value:,.{0 if value >= 100 else 1}f}</text>',
            ]
    return "\n".join([*parts, "</svg>\n"])
