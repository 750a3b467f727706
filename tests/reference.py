"""Equation 9 and Algorithm 1 in plain NumPy, as the paper prints them, and the average."""

import numpy as np

SCHEDULES = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + np.cos(np.pi * done)) / 2,
    "step": lambda done: 0.7 ** int(4 * done),
    "constant": lambda done: 1.0,
}


def equation_9(gamma, delta, beta, epsilon=1e-5):
    part_1 = 1 / 2 + np.arctan(delta + 1 / gamma) / (5 * np.pi)
    part_21 = 1 / 4 - np.arctan(gamma) / (beta * np.pi)
    part_22 = 1 / 4 - np.arctan(-delta + 1 / gamma) / (5.5 * np.pi)
    return (
        gamma / 2
        + gamma * (delta > epsilon) * part_1
        + gamma * (delta < -epsilon) * (part_21 + part_22)
    )


def algorithm_1(batches, weights, gamma, beta, switch=None, schedule="linear", adam_rate=None):
    """Least squares on `batches`, with the bias last in `weights`.

    Returns each step's loss and rate, and the last weights. With `adam_rate`, Adam takes the
    steps of phase two.
    """
    weights = np.array(weights, "float64")
    switch = len(batches) if switch is None else switch
    losses, rates, momentum, velocity = [], [], 0, 0
    for step, (x, y) in enumerate(batches):
        x = np.c_[x, np.ones(len(x))]
        residual = x @ weights - y.ravel()
        losses.append(np.mean(residual**2))
        direction = 2 * x.T @ residual / len(x)
        if 0 < step < switch:
            gamma = equation_9(gamma, losses[-2] - losses[-1], beta)
        elif step >= switch:
            done = (step - switch) / (len(batches) - switch)
            gamma = (adam_rate or np.mean(rates[:switch])) * SCHEDULES[schedule](done)
            if adam_rate:
                count = step - switch + 1
                momentum = 0.9 * momentum + 0.1 * direction
                velocity = 0.999 * velocity + 0.001 * direction**2
                correction = np.sqrt(1 - 0.999**count) / (1 - 0.9**count)
                direction = correction * momentum / (np.sqrt(velocity) + 1e-7)
        rates.append(gamma)
        weights = weights - gamma * direction
    return np.array(losses), np.array(rates), weights


def average(history):
    """Of each weight, over its values after each step: the n-th counts as n(n+1)...(n+7)."""
    counts = [np.prod(np.arange(n, n + 8.0)) for n in range(1, len(history) + 1)]
    return [np.average(values, 0, counts) for values in zip(*history, strict=True)]
