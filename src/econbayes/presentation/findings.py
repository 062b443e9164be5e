"""What a report opens with: how far to trust it, and its findings in plain sentences."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from econbayes.data.numerals import amounts
from econbayes.presentation.contents import Contents, Table
from econbayes.presentation.names import NONE, decimals_for, number_text

_MOSTLY_RANDOM, _OFTEN_RANDOM = 0.5, 0.15
_SLIGHT_GAIN = 0.05  # in the log score over chance
_NEAR_CHANCE = 1.25  # an RLH over that of chance, which a fit to noise stays under
_MOST_NAMED = 3
_MOST_EFFECTS = 6


class Trust(NamedTuple):
    level: str  # good, wary or bad
    headline: str
    reasons: str


def trust(contents: Contents) -> Trust:
    fit = contents.fit
    if not fit.converged:
        reason = "The estimation has NOT CONVERGED, so another run could give other figures."
        return Trust("bad", "Do not rely on these results.", reason)
    reasons, doubts, is_noise = ["The estimation converged."], list(fit.cautions), False
    if contents.validation:
        model, chance = (contents.validation.overall.loc[name] for name in ("Model", "Chance"))
        gain = float(model["log_score"] - chance["log_score"])  # type: ignore[arg-type]
        is_noise = not gain > np.fmin(2 * model["log_score_se"], _SLIGHT_GAIN)
        reasons.append(
            f"On tasks that it had not seen, the model picked the right answer {model['hit_rate']:.0%} of the time, "
            f"where guessing gives {chance['hit_rate']:.0%}."
        )
        doubts += ["That is little better."] * (gain < _SLIGHT_GAIN and not is_noise)
    elif contents.choice_model:
        is_noise = _has_no_signal(contents)
        doubts.append("The model was not tested on tasks that it had not seen.")
    if contents.answer_quality and not is_noise:
        share = float(contents.answer_quality.frame["p_random"].iloc[0])
        text = f"About {share:.0%}" if share >= 0.01 else "Under 1%"
        (doubts if share >= _OFTEN_RANDOM else reasons).append(
            f"{text} of respondents seem to have answered at random."
        )
        is_noise = share >= _MOSTLY_RANDOM
    text = " ".join(reasons + doubts)
    if is_noise:
        return Trust("bad", "Do not rely on these results: the answers look like noise.", text)
    if doubts:
        return Trust("wary", "Use these results with care.", text)
    return Trust(
        "good",
        "These results can be relied on." if contents.choice_model else "These results hold if the model does.",
        text,
    )


def _has_no_signal(contents: Contents) -> bool:
    """Whether the mean tastes could all be zero, and the respondents' own explain little."""
    coef, quality = contents.fit.posterior["coef"].values, contents.answer_quality
    scores = coef.mean(axis=(0, 1)) / coef.std(axis=(0, 1))
    if np.abs(scores).max() > -special.ndtri(0.0005 / len(scores)):
        return False
    if quality:
        return bool(quality.frame["rlh"].iloc[0] < _NEAR_CHANCE * quality.frame["chance"].iloc[0])
    return not (contents.choice_model and contents.choice_model.units)


def scope(contents: Contents) -> str:
    """Whom the results rest on."""
    intervals = f"Each range holds the true value with a probability of {100 * contents.prob:g}%."
    if not (model := contents.choice_model):
        return f"{contents.fit.model.facts().get('Data', '').rstrip('.')}. {intervals}".lstrip(". ")
    whom = "respondents" if model.roles["unit"] else "choices"
    weighted = "weighted" if contents.is_weighted else "not weighted"
    segments = "".join(f"{table.note} " for table in contents.segment_sizes)
    return f"Based on {len(model.unit_weights):,} {whom}. Results are {weighted}. {segments}{intervals}"


def findings(contents: Contents) -> list[str]:
    tables = {table.title: table for table in reversed(contents.preferences)}
    if contents.effects:
        return list(_of_effects(contents.effects[0]))
    if not tables:
        return []
    lead = tables.get("Item scores") or tables.get("Importances") or tables["Part-worths"]
    texts = list(_of_items(tables) if "Item scores" in tables else _of_attributes(tables))
    if contents.products is not None and contents.shares and contents.full_demand.constants is None:
        shares = contents.shares.overall.drop(NONE, errors="ignore")
        best = shares.iloc[int(shares["mean"].argmax())]
        texts.append(f"In the base case {best.name} has the largest share, {_with_range(best, 1, True)}.")
    return texts + list(_of_segments(lead))


def _with_range(row: "pd.Series[Any]", decimals: int, percent: bool = False) -> str:
    centre, low, high = (number_text(row[name], decimals, percent) for name in (row.index[0], "lower", "upper"))
    return f"{centre} ({low} to {high})"


def _joined(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else names[0]


def _is_ahead(first: "pd.Series[Any]", second: "pd.Series[Any]") -> bool:
    return bool(first["lower"] > second["upper"])


def _of_attributes(tables: dict[str, Table]) -> Iterator[str]:
    if table := tables.get("Importances"):
        rows = [row for _, row in table.overall.iterrows()]
        named = [f"{row.name} ({row['mean']:.0%})" for row in rows[:_MOST_NAMED]]
        if _is_ahead(rows[0], rows[1]):
            yield f"What matters most to a choice is {named[0]}, followed by {_joined(named[1:])}."
        else:
            yield f"What matters most to a choice is {_joined(named)}. The first two are close."
    worths = tables["Part-worths"].overall
    for name in worths.index.unique(0)[:_MOST_NAMED]:
        levels = [row for _, row in pd.DataFrame(worths.xs(name)).sort_values("mean", ascending=False).iterrows()]
        steps = np.diff(amounts([level.name for level in levels]))
        if levels[1:] and _is_ahead(levels[0], levels[-1]) and ((steps > 0).all() or (steps < 0).all()):
            yield f"For {name}, people on average prefer {'lower' if steps[0] > 0 else 'higher'} values."
        elif len(levels) == 2 and _is_ahead(*levels):
            yield f"For {name}, people on average prefer “{levels[0].name}” to “{levels[1].name}”."
        elif levels[1:] and _is_ahead(levels[0], levels[-1]):
            rival = "" if _is_ahead(levels[0], levels[1]) else f", with {levels[1].name} close behind"
            best, worst = levels[0].name, levels[-1].name
            yield f"For {name}, the favourite on average is {best}{rival}, and the least liked is {worst}."
        elif levels[1:]:
            yield f"For {name}, no level is clearly the favourite on average."


def _of_items(tables: dict[str, Table]) -> Iterator[str]:
    scores = tables["Item scores"].overall["mean"]
    named = [f"{name} ({score:.1f})" for name, score in scores.items()]
    yield f"The highest scores go to {_joined(named[:_MOST_NAMED])}, where the average is {scores.mean():.1f}."
    yield f"The lowest goes to {named[-1]}."
    if table := tables.get("Reach"):
        row = table.frame.iloc[count := min(_MOST_NAMED, len(table.frame)) - 1]
        bundle = table.frame.index[count][1]
        yield f"The best bundle of {count + 1} reaches {_with_range(row, 0, True)} of people: {bundle}."


def _of_segments(table: Table) -> Iterator[str]:
    """The largest difference between two segments, if chance would not give it among so many."""
    names, parts = list(table.parts)[1:], list(table.parts.values())[1:]
    if len(parts) < 2:
        return
    means, sds = (np.array([part[name] for part in parts]) for name in ("mean", "sd"))
    scores = (means[:, None] - means) / np.hypot(sds[:, None], sds + 1e-300)
    high, low, row = np.unravel_index(scores.argmax(), scores.shape)
    if scores.max() < -special.ndtri(0.05 / scores.size):
        yield f"The segments do not clearly differ in their {table.title.lower()}."
        return
    label, texts = (
        parts[0].index[row],
        [number_text(float(means[at, row]), table.bars or 0, bool(table.percent)) for at in (high, low)],
    )
    what = label[-1] if isinstance(label, tuple) else label
    yield f"Segments differ most in {what}, which has {texts[0]} in {names[high]} and {texts[1]} in {names[low]}."


def _of_effects(table: Table) -> Iterator[str]:
    frame = table.frame
    if frame.index.nlevels > 1:  # of an ordered outcome, the highest category
        top = frame.index.get_level_values(1)[-1]
        frame, subject = (
            pd.DataFrame(frame.xs(top, level=1)),
            table.subject.replace("each category", f"the category {top}"),
        )
    else:
        subject = table.subject
    is_clear, is_share = (frame["lower"] > 0) | (frame["upper"] < 0), subject.startswith("the probability")
    clear = frame[is_clear].iloc[
        np.argsort(-(frame.iloc[:, 0].abs() / (frame["upper"] - frame["lower"]))[is_clear].to_numpy())
    ]
    if len(clear):
        yield f"Each figure below is an average change in {subject}, with the other columns held as they are."
    for name, row in clear.head(_MOST_EFFECTS).iterrows():
        shown, text = row * (100 if is_share else 1), str(name)
        change = (
            text.replace(" vs ", " rather than ") if " vs " in text else f"One unit more of {text.removesuffix(': +1')}"
        )
        size = _with_range(shown, decimals_for(3 * (shown["upper"] - shown["lower"])))
        yield f"{change} goes with a change of {size}{' percentage points' * is_share}."
    if not is_clear.all():
        unclear = list(map(str, frame.index[~is_clear]))
        unclear[_MOST_EFFECTS:] = ["others"] * (len(unclear) > _MOST_EFFECTS)
        yield f"There is no clear effect of {_joined(unclear)}."
