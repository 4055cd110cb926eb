"""An object of each public class, part-way through its life, and a way to go on using each.

`golden/0.1.0.pickle` is `pickle.dumps(examples())` under release 0.1.0. Never write it again: add a
file for a later release beside it.
"""

import numpy as np

from priorflow import estimators

RANDOM = np.random.default_rng(0)
BEFORE, AFTER = ((RANDOM.random(2001) < rate).tolist() for rate in (0.1, 0.4))


def examples():
    learners = {
        "Beta": estimators.Beta(2, 3, seed=1),
        "Dirichlet": estimators.Dirichlet(seed=1, prior={True: 2}),
        "BayesClassifier": estimators.BayesClassifier(),
        "ThompsonSampling": estimators.ThompsonSampling(seed=1),
        "RateDrift": estimators.RateDrift(50_000),
        "CategoryDrift": estimators.CategoryDrift(50_000),
    }
    for name, learner in learners.items():
        use(name, learner, BEFORE)
    return learners | {
        "Bernoulli": estimators.Bernoulli(0.25),
        "Binomial": estimators.Binomial(4, 0.25),
        "Categorical": estimators.Categorical({"a": 0.25, "b": 0.75}),
        "Multinomial": estimators.Multinomial(4, {"a": 0.25, "b": 0.75}),
        "BetaBinomial": estimators.BetaBinomial(4, 2, 3),
        "DirichletMultinomial": estimators.DirichletMultinomial(4, {"a": 2, estimators.UNSEEN: 1}),
    }


def use(name, model, outcomes):
    """Feed the outcomes to a model that learns, and return all that it answered."""
    answers = []
    if name in ("Beta", "Dirichlet"):
        model.fade(age=1, half_life=2)
        model.update_many(outcomes)
        model.revert(outcomes[0])
        answers += model.to_json(), model.sample(), model(True)
    elif name == "BayesClassifier":
        for event, outcome in enumerate(outcomes):
            model.learn_one({"turn": event % 3}, outcome)
        answers.append(model.predict_proba_one({"turn": 0}))
    elif name == "ThompsonSampling":
        for outcome in outcomes:
            answers.append(model.pull(["a", "b"]))
            model.update(answers[-1], outcome)
    elif name in ("RateDrift", "CategoryDrift"):
        for outcome in outcomes:
            model.update(outcome)
            answers.append((model.warning_detected, model.drift_detected))
    else:
        answers += model.mean, model.variance
    return answers
