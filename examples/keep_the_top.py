"""An objective of one's own: reach the target, and change the top half of the picture least.

python examples/keep_the_top.py RUN BUNDLE
cfx explain BUNDLE IMAGE --method keep-the-top
"""

import math
import sys

import cfx_export


def keep_the_top(case):
    log_probability = (case.log_probabilities * case.goal).sum(1)
    change = case.picture - case.reconstruction
    top = change[:, :, : change.shape[2] // 2]
    loss = -log_probability + 10 * top.square().mean((1, 2, 3))
    score = log_probability - math.log(0.9)
    return loss, score


if __name__ == "__main__":
    cfx_export.export(sys.argv[1], sys.argv[2], objectives={"keep-the-top": keep_the_top})
