"""These kernels tell when a rate has lately been past a line, and when it is back.

Both ways work alike. Two windows hold the latest outcomes for as long as those are on the line's
other side: one just beyond it, and one well beyond. The rate has crossed once a window is surely
on that side, and is also too far from the rate since the last crossing to be chance. The second
test keeps a rate that is near its line from alerting over and over.
"""

import math
from typing import Any

from priorflow.estimators.compiled import kernel
from priorflow.estimators.monitors import findings
from priorflow.estimators.monitors.terms import Round, Terms
from priorflow.estimators.monitors.windows import critical_value, log_likelihood_ratio

FIELDS = [
    ("past_line", "i1"),
    ("line", "<f8"),  # that of the open incident, negative for a line to stay above
    ("category", "<u4"),  # and its category's checksum
    ("windows", "<f8", (4,)),
    ("starts", "<i8", (2,)),
    *findings.SPELL_FIELDS,
]

_ODDS_RATIOS = (1.0, 3.0)
_SURELY_PAST, _SURELY_BACK = math.log(100), 1.5  # log-likelihood ratios against the line
_RETURN_PENALTY = 4.0  # nats, beyond the logarithm of the incident's trials
_MEMORY = 1e4  # outcomes of the rarer kind at the line, so that an old rate is forgotten


@kernel
def follow(state: Any, hits: float, round: Round, terms: Terms, number: int, found: Any) -> bool:
    """Count a round. If the rate has crossed the line with it, fill in a finding and say so."""
    misses, run_length = round.weight - hits, round.bar.run_length
    window = _advance(state, hits, misses, round.began, terms.line, run_length)
    if window >= 0:
        findings.write(found, findings.CROSSED, round.event, round.lined, state)
        _cross(state, window, terms.line, number, found)
        state["category"] = terms.category
    return window >= 0


@kernel
def _advance(state: Any, s: float, f: float, time: int, line: float, run_length: float) -> int:
    """Count outcomes that began at `time`, and return the window that has crossed, or −1."""
    spell, windows, past = state["spell"], state["windows"], state["past_line"] != 0
    rising, line = (line > 0) != past, abs(line)
    spell[0], spell[1] = spell[0] + s, spell[1] + f
    if past:
        findings.note_peak(state, s, f, not rising)
    crossed, best = -1, 1.0
    for k in range(2):
        if windows[2 * k] + windows[2 * k + 1] == 0:
            state["starts"][k] = time
        ws, wf = windows[2 * k] + s, windows[2 * k + 1] + f
        ahead, behind = ws * (1 - line), wf * line
        beyond = ahead > behind * _ODDS_RATIOS[k] if rising else behind > ahead * _ODDS_RATIOS[k]
        windows[2 * k], windows[2 * k + 1] = ws * beyond, wf * beyond
        sure = log_likelihood_ratio(ws, wf, line, 1 - line) if beyond else 0.0
        if sure >= (_SURELY_BACK if past else _SURELY_PAST):
            old_s, old_f = max(spell[0] - ws, 0.0) + line, max(spell[1] - wf, 0.0) + 1 - line
            old = old_s / (old_s + old_f)
            p = (ws + old_s) / (ws + wf + old_s + old_f)
            if (old < line) == rising:
                apart = log_likelihood_ratio(ws, wf, p, 1 - p)
                sure = max(sure, apart + log_likelihood_ratio(old_s, old_f, p, 1 - p))
            bar = _RETURN_PENALTY + math.log(old_s + old_f)
            score = sure / (bar if past else critical_value(run_length, ws + wf, 0.5))
            if score >= best:
                crossed, best = k, score
    if not past and (spell[0] + spell[1]) * line * (1 - line) > 2 * _MEMORY:
        spell[0] = (spell[0] + min(windows[0], spell[0])) / 2
        spell[1] = (spell[1] + min(windows[1], spell[1])) / 2
    return crossed


@kernel
def _cross(state: Any, window: int, line: float, number: int, found: Any) -> None:
    """Move to the line's other side, where this window is, and fill in the rest of a finding."""
    windows, spell = state["windows"], state["spell"]
    s, f = windows[2 * window], windows[2 * window + 1]
    found["seen"] = s / (s + f)
    if state["past_line"]:
        old_s, old_f = max(spell[0] - s, 0.0), max(spell[1] - f, 0.0)
        rate = old_s / (old_s + old_f) if old_s + old_f > 0 else abs(line)
        found["what"], found["peak"] = findings.RECOVERED, findings.peak(state, rate, line > 0)
    else:
        found["incident"], found["since"] = number, state["starts"][window]
    findings.begin_spell(state, number, state["starts"][window], s, f)
    state["past_line"], state["line"] = not state["past_line"], line
    for k in range(4):
        windows[k] = 0
