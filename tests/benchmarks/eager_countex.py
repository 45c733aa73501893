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
    """The grounded rule with the graph's own short cuts: folded matrices, no autograd, and no
    product with a weight of 0, and among very many classes only the near rivals. Like the graph,
    it confirms and measures its answer."""

    def __init__(self, run):
        zero = torch.zeros(1, run.held_out.shape[1])
        self._top, self._bank = run.top, run.bank
        self._matrix = run.top(run.bank @ run.projectors[1].layers[0][0]) - run.top(zero)
        self._by_class = self._matrix.T.contiguous()
        evidence, ((first, offset),) = run.evidence(len(self._by_class)), run.projectors[0].layers
        weight, bias = evidence.of_projected
        self._to_strengths, self._at_rest = first @ weight, offset @ weight + bias
        self._typical, self._has = evidence.typical, evidence.has > 0
        self._ood_score = run.grounding.distribution.ood_score

    @torch.inference_mode()
    def __call__(self, features, target, cap=1.0, aim=0.1, max_steps=100):
        """The weights, whether they give the target, its probability, ‖wV‖ and the evidence."""
        at_zero, w = self._top(features)[0], torch.zeros(len(self._matrix))
        logits = at_zero.clone()
        z = features[0] @ self._to_strengths + self._at_rest
        (highest, strongest), t = z.topk(32), self._typical[target]
        may_rise = self._has[target] & (z < 1)
        may_fall = (z > 1.2) & (z >= highest[11]) & (z > t)
        unusual = 0.4 * (z - self._typical[at_zero.argmax()])
        more, less = (t - unusual + 4 * may_rise).exp(), (z + unusual + 4 * may_fall).exp()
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
            moved = g.sign() * w
            is_free = (moved >= 0) & (moved < cap - 1e-6)
            pick = (torch.maximum(g * more, -g * less) * is_free).argmax().item()
            before = w[pick].item()
            w[pick] = after = (before + (aim - lead) / g[pick]).clamp(-cap, cap)
            logits += (after - before) * self._matrix[pick]
        used = w.nonzero()[:, 0]
        probabilities = (at_zero + w[used] @ self._matrix[used]).softmax(0)
        confirmed, distance = probabilities.argmax() == target, (w[used] @ self._bank[used]).norm()
        ungrounded = used[~may_rise[used].where(w[used] > 0, may_fall[used])]
        evidence = (x.tolist() for x in (highest, strongest, ungrounded, self._ood_score(features)))
        return w, confirmed.item(), probabilities[target].item(), distance.item(), *evidence
