"""Fits the ranker's weights to labelled questions, and checks each conversation on the others' weights."""

from functools import partial

import numpy as np

from mempage.stores.recall.corpus import MessageCorpus
from mempage.stores.search.meaning import meaning_of
from mempage.stores.search.query import parse
from mempage.stores.search.ranker import gather
from mempage.stores.search.signals import WEIGHTS
from mempage.stores.sql.keywords import Where

_RIDGE = 0.1


def examples(memory, questions):
    """For each question, its candidates' signals and each one's share of the evidence."""
    store = memory._store
    corpus = MessageCorpus(store, store.scope(), Where())
    embed = partial(meaning_of, store, corpus.scopes, None)
    found = []
    for question in questions:
        if signals := gather(corpus, parse(question.text, store.now()), embed, 10, ()):
            columns = signals.columns()
            labels = np.array([doc.item.entry["id"] in question.evidence for doc in signals.docs])
            found.append((np.array([columns[name] for name in WEIGHTS]).T, labels / len(question.evidence)))
        else:
            found.append((np.zeros((1, len(WEIGHTS))), np.zeros(1)))
    return found


def fit(questions):
    """Newton's method, in half steps from zero, on the softmax likelihood of the evidence."""
    weights = np.zeros(questions[0][0].shape[1])
    for _ in range(20):
        gradient, hessian = _RIDGE * weights, _RIDGE * np.eye(len(weights))
        for signals, labels in questions:
            odds = np.exp((scores := signals @ weights) - scores.max())
            odds /= odds.sum()
            centred = signals - odds @ signals
            gradient -= labels @ centred
            hessian += labels.sum() * (centred.T * odds) @ centred
        step = np.linalg.solve(hessian, gradient) / 2
        weights -= step / max(1, np.abs(step).max())
    return weights


def recalls(questions, weights, top):
    return [labels[np.argsort(-signals @ weights)[:top]].sum() for signals, labels in questions]


def report(conversations, top):
    everything = [question for questions in conversations for question in questions]
    for name, weight in zip(WEIGHTS, fit(everything), strict=True):
        print(f"{name:18}{weight:6.1f}   in use: {WEIGHTS[name]}")
    print(f"Evidence among the candidates: {np.mean([labels.sum() for _, labels in everything]):.1%}")
    held_out = []
    for left_out in conversations:
        others = [question for other in conversations if other is not left_out for question in other]
        held_out.append(recalls(left_out, fit(others), top))
    each = ", ".join(f"{np.mean(shares):.1%}" for shares in held_out)
    print(f"Recall@{top} on the conversation left out: {np.concatenate(held_out).mean():.1%} ({each})")
