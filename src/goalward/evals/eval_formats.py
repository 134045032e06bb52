"""A report as text, as JUnit XML and as a page."""

from collections.abc import Callable
from html import escape
from xml.etree import ElementTree

from goalward.core.text.display import count, dollars, one_line, preview, printable
from goalward.evals.eval_report import CaseResult, Comparison, Report, VariantResult

PAGE_TITLE = "<title>Goalward evaluation</title>"
_SHOWN = 5
_HEADINGS = ("VARIANT", "SCORE", "CASES", "ERRORS", "COST/TRY", "TIME/TRY")
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100%; margin: 1.5rem 0 }
th, td { text-align: left; vertical-align: top; padding: .3rem .6rem; border-bottom: 1px solid #8884 }
small { display: block; opacity: .75; overflow-wrap: anywhere }
.chart { width: 35% } .bar { height: 1.2rem; min-width: 1px; background: #3b82f6 }
"""


def as_text(report: Report) -> str:
    """Return one screen: the variants side by side, their differences, and the first cases to look at."""
    rows = [_HEADINGS, *map(_figures, report.variants)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    for change in report.comparisons:
        more = f" and {len(change.worse) - _SHOWN:,} more" * (len(change.worse) > _SHOWN)
        lines += [_difference(change), *[f"  Got worse: {', '.join(change.worse[:_SHOWN])}{more}"] * bool(change.worse)]
    cases = [(variant.name, case) for variant in report.variants for case in variant.cases]
    errors = [(name, case) for name, case in cases if _error(case)]
    low = [] if report.comparisons else [(name, case) for name, case in cases if _is_low(case)]
    for name, case in (shown := errors or low)[:_SHOWN]:
        lines.append(f"{name}, {case.where}: {one_line(_error(case) or _details(case), 300)}")
    lines += [f"And {len(shown) - _SHOWN:,} more."] * (len(shown) > _SHOWN)
    paid = f"Paid {dollars(report.paid_usd)}{', with what was run before an interruption' * report.was_resumed}."
    return "\n".join([*lines, " ".join([paid, *report.failures])])


def as_junit(report: Report) -> bytes:
    """Return a suite for each variant. A case fails if it scores less than 1."""
    root = ElementTree.Element("testsuites")
    for variant in report.variants:
        errors = sum(bool(_error(case)) for case in variant.cases)
        failures = sum(_is_low(case) and not _error(case) for case in variant.cases)
        counts = {"tests": str(len(variant.cases)), "errors": str(errors), "failures": str(failures)}
        suite = ElementTree.SubElement(root, "testsuite", counts, name=printable(variant.name))
        for case in variant.cases:
            names = {"name": printable(case.id), "classname": printable(variant.name)}
            test = ElementTree.SubElement(suite, "testcase", names, time=f"{sum(t.seconds for t in case.trials):.3f}")
            if (error := _error(case)) or _is_low(case):
                ElementTree.SubElement(
                    test, "error" if error else "failure", message=printable(error or _details(case))
                )
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def as_page(report: Report, link_to: Callable[[str], str]) -> str:
    """Return a page with no script. `link_to` gives the address of a run's trace."""
    top = max(1, *(variant.score or 0 for variant in report.variants))

    def row(cells: list[str], tag: str = "td") -> str:
        return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in cells) + "</tr>"

    def bar(variant: VariantResult) -> str:
        return f'<div class="bar" style="width: {max(0, variant.score or 0) / top:.1%}"></div>'

    def cell(case: CaseResult) -> str:
        runs = [run for trial in case.trials for run in trial.runs]
        links = [
            f'<a href="{escape(link_to(run))}">trace{f" {n}" * (len(runs) > 1)}</a>' for n, run in enumerate(runs, 1)
        ]
        score = "error" if _error(case) and case.score is None else _score(case.score)
        return (
            f"<b>{score}</b> {' '.join(links)}<small>{escape(_error(case) or _details(case) * _is_low(case))}</small>"
        )

    variants = [row([*map(escape, _figures(variant)), bar(variant)]) for variant in report.variants]
    pairs = sorted(zip(*(one.cases for one in report.variants), strict=True), key=lambda all: min(map(_rank, all)))
    cases = [row([f"{escape(one[0].id)}<small>{escape(one[0].where)}</small>", *map(cell, one)]) for one in pairs]
    notes = "".join(f"<p>{escape(text)}</p>" for text in [*map(_difference, report.comparisons), *report.failures])
    head = row([name.capitalize() for name in _HEADINGS], "th").replace("</tr>", '<th class="chart"></th></tr>')
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"{PAGE_TITLE}<style>{_STYLE}</style><h1>Evaluation</h1><table>{head}{''.join(variants)}</table>"
        f"{notes}<table>{row(['Case', *(escape(one.name) for one in report.variants)], 'th')}{''.join(cases)}</table>"
    )


def _figures(variant: VariantResult) -> tuple[str, ...]:
    counts = f"{len(variant.cases):,}", f"{variant.errors:,}"
    return variant.name, _score(variant.score), *counts, dollars(variant.cost_usd), f"{variant.seconds or 0:.1f} s"


def _difference(change: Comparison) -> str:
    figures = f"{change.difference:+.3f} (95%: {change.low:+.3f} to {change.high:+.3f}, {count(change.cases, 'case')})"
    return f"{change.variant} against {change.against}: {figures}, {change.verdict}"


def _score(score: float | None) -> str:
    return "none" if score is None else f"{score:.3f}"


def _error(case: CaseResult) -> str | None:
    return next((trial.error for trial in case.trials if trial.error), None)


def _is_low(case: CaseResult) -> bool:
    return case.score is not None and case.score < 1


def _rank(case: CaseResult) -> float:
    return float("-inf") if _error(case) or case.score is None else case.score


def _details(case: CaseResult) -> str:
    worst = min(case.trials, key=lambda trial: sum(trial.scores.values()))
    scores = ", ".join(f"{name} {score:g}" for name, score in worst.scores.items())
    gave = f"It gave {preview(worst.traces[-1].result)}" if worst.traces else ""
    return f"{scores}. {worst.remark or gave}"
