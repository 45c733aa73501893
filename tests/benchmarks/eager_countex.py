"""The searches over concepts in eager PyTorch. Each takes one row of features, and yields w."""

import torch
from torch.nn import functional


def anchored_logits(run, features, w):
    g_proj, g_inv = run.projectors or (torch.nn.Identity(),) * 2
    p = g_proj(features)
    return run.top(features + g_inv(p + w @ run.bank) - g_inv(p))


def descent(logits_of, penalty, concepts, target, max_steps, **sgd):
    w = torch.zeros(1, concepts, requires_grad=True)
    optimiser = torch.optim.SGD([w], **sgd)
    for step in range(max_steps + 1):
        yield w
        if (logits := logits_of(w)).argmax() == target or step == max_steps:
            return
        optimiser.zero_grad()
        (functional.cross_entropy(logits, torch.tensor([target])) + penalty(w)).backward()
        optimiser.step()


def papers_countex(run, features, target, rate, max_steps=100):
    """Equations 3 to 6, with no anchor."""
    g_proj, g_inv = run.projectors
    p = g_proj(features)

    def penalty(w):
        return 0.1 * (w.abs().sum() + w.norm()) + 0.1 * functional.mse_loss(p + w @ run.bank, p)

    def logits_of(w):
        return run.top(g_inv(p + w @ run.bank))

    return descent(logits_of, penalty, len(run.bank), target, max_steps, lr=rate)


def cce(run, features, target, max_steps=100):
    bank = run.cce[1]

    def penalty(w):
        return 0.01 * (w.abs().sum() + w.norm())

    def logits_of(w):
        return run.top(features + w @ bank)

    return descent(logits_of, penalty, len(bank), target, max_steps, lr=0.01, momentum=0.9)


class FoldedSparse:
    """The sparse rule with the graph's own short cuts: one folded matrix, no autograd, and no
    product with a weight of 0, and among very many classes only the near rivals. Like the graph,
    it confirms and measures its answer."""

    def __init__(self, run):
        zero = torch.zeros(1, run.held_out.shape[1])
        self._top, self._bank = run.top, run.bank
        self._matrix = run.top(run.bank @ run.projectors[1].layers[0][0]) - run.top(zero)
        self._by_class = self._matrix.T.contiguous()

    @torch.inference_mode()
    def __call__(self, features, target, cap=0.4, aim=0.1, max_steps=100):
        """The weights, whether they give the target, its probability, and ‖wV‖."""
        at_zero, w = self._top(features)[0], torch.zeros(len(self._matrix))
        logits = at_zero.clone()
        for _ in range(max_steps):
            others = logits.clone()
            others[target] = -torch.inf
            if (lead := logits[target] - others.max()) > 0:
                break
            rivals = others.softmax(0)
            if len(rivals) > 256:
                near = (rivals - 0.01 * rivals.max()).relu()
                kept = near.nonzero()[:, 0]
                g = self._by_class[target] - near[kept] @ self._by_class[kept] / near.sum()
            else:
                rivals[target] = -1
                g = -(self._matrix @ rivals)
            pick = (g.abs() * (cap - g.sign() * w > 1e-6)).argmax().item()
            before = w[pick].item()
            w[pick] = after = (before + (aim - lead) / g[pick]).clamp(-cap, cap)
            logits += (after - before) * self._matrix[pick]
        used = w.nonzero()[:, 0]
        probabilities = (at_zero + w[used] @ self._matrix[used]).softmax(0)
        confirmed, distance = probabilities.argmax() == target, (w[used] @ self._bank[used]).norm()
        return w, confirmed.item(), probabilities[target].item(), distance.item()
