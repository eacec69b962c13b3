"""Fits the ranker's weights to labelled questions, and checks conversations on weights fitted without them."""

from functools import partial

import numpy as np

from mempage.search.meaning import meaning_of
from mempage.search.messages import MessageCorpus
from mempage.search.query import parse
from mempage.search.ranker import gather
from mempage.search.signals import WEIGHTS
from mempage.stores.sql.keywords import Where

_STEPS = 300
_RIDGE = 0.0002
_SHARPNESS = 3
# Recall alone would not care which hit comes first.
_FOR_FIRST_PLACE = 0.03
_FOLDS = 3


def examples(memory, questions):
    """For each question, its hits' signals, what their scores have beside those, and their shares of the evidence."""
    store = memory._store
    corpus = MessageCorpus(store, store.scope(), Where())
    embed = partial(meaning_of, store, corpus.scopes, None)
    found = []
    for question in questions:
        table, rest, labels = np.zeros((0, len(WEIGHTS))), np.zeros(0), np.zeros(0)
        if signals := gather(corpus, parse(question["question"], store.now()), embed, 10, ()):
            columns, evidence = signals.columns(), set(question["evidence"])
            table = np.array([columns[name] for name in WEIGHTS]).T
            rest = signals.scores() - table @ list(WEIGHTS.values())
            labels = np.array([corpus.stored(doc).entry["id"] in evidence for doc in signals.docs]) / len(evidence)
        found.append(tuple(values[np.isfinite(rest)] for values in (table, rest, labels)))
    return found


def gradient(question, weights, top):
    """Of the evidence lost below a soft top, and a little of its softmax loss."""
    table, rest, labels = question
    if not labels.any():
        return 0
    scores, wanted = table @ weights + rest, np.flatnonzero(labels)
    above = (1 + np.tanh(_SHARPNESS * (scores - scores[wanted, None]) / 2)) / 2
    ranks = above.sum(axis=1) + 0.5
    lost = ranks**2 / (ranks**2 + (top + 0.5) ** 2)
    pulls = (labels[wanted] * 2 * lost * (1 - lost) / ranks)[:, None] * _SHARPNESS * above * (1 - above)
    odds = np.exp(scores - scores.max())
    by_score = pulls.sum(axis=0) + _FOR_FIRST_PLACE * (odds / odds.sum() * labels.sum() - labels)
    by_score[wanted] -= pulls.sum(axis=1)
    return by_score @ table


def fit(sets, top):
    """RMSprop on samples of each set. A larger set counts for more, but not in proportion."""
    rng, weights, spread = np.random.default_rng(0), np.ones(len(WEIGHTS)), 0
    for step in range(_STEPS):
        sample = [each[at] for each in sets for at in rng.integers(len(each), size=2 * round(len(each) ** 0.5))]
        slope = sum(gradient(question, weights, top) for question in sample) / len(sample) + _RIDGE * weights
        spread = 0.9 * spread + 0.1 * slope**2
        weights -= 0.2 * (1 - step / _STEPS) * slope / np.sqrt(spread + 1e-12)
    return weights


def recalls(questions, weights, top):
    return [labels[np.argsort(-(table @ weights + rest))[:top]].sum() for table, rest, labels in questions]


def report(sets, top):
    """`sets` has, by name, each conversation's examples."""

    def questions(name, folds):
        return [question for at, asked in enumerate(sets[name]) if at % _FOLDS in folds for question in asked]

    def fitted(folds):
        return fit([asked for name in sets if (asked := questions(name, folds))], top)

    everything = set(range(_FOLDS))
    for name, weight in zip(WEIGHTS, fitted(everything), strict=True):
        print(f"{name:20}{weight:6.1f}   in use: {WEIGHTS[name]}")
    without = [fitted(everything - {fold}) for fold in range(_FOLDS)]
    for name in sets:
        shares = [share for fold in everything for share in recalls(questions(name, {fold}), without[fold], top)]
        among = np.mean([labels.sum() for *_, labels in questions(name, everything)])
        print(f"{name}: recall@{top} {np.mean(shares):.1%} on conversations left out, {among:.1%} among the candidates")
