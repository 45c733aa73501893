"""Build every graph of a plan, and the manifest that ties them together."""

from collections.abc import Mapping
from dataclasses import replace

from cfx_export.graphs.serialise import Weights, serialise
from cfx_export.graphs.sparse_rows import SparseRow
from cfx_export.graphs.values import Port, Value
from cfx_export.search import lowerings, stages
from cfx_export.search.plans import BundlePlan, MethodPlan, SearchPlan, Stage
from cfx_export.search.rules import Sparse
from cfx_runtime.bundle.manifest import FORMAT_VERSION, WEIGHTS_FILE, Manifest, Method, Search
from cfx_runtime.bundle.reading import Bundle
from cfx_training.runs import RunIndex


class _Graphs:
    def __init__(self) -> None:
        self.weights = Weights()
        self.names: dict[bytes, str] = {}

    def add(self, name: str, outputs: Mapping[Port, Value]) -> str:
        """The graph's file name. Equal graphs share one file, and so one session."""
        return self.names.setdefault(serialise(outputs, self.weights), f"{name}.onnx")

    def stage(self, name: str, stage: Stage | None) -> str | None:
        return self.add(name, {stage.output: stage.value}) if stage else None

    def method(self, name: str, plan: MethodPlan, classes: int, embed: str | None) -> Method:
        prepare, finish = stages.prepare(plan, classes), stages.finish(plan, classes)

        def search(key: str, each: SearchPlan, fuse: bool) -> Search:
            parts, prefix = (each.objective, each.rule, plan.width), f"{name}-{key}"
            loop, state = lowerings.looped(*parts), lowerings.declare_state(each.rule, plan.width)
            unrolled = lowerings.unrolled(*parts, each.steps_per_call)
            one_row = _for_a_sparse_row(plan, each, classes) or (loop, finish)
            whole = stages.fused(prepare, *one_row, state) if fuse else None
            return Search(
                loop=self.add(f"{prefix}-loop", loop),
                unrolled=self.add(f"{prefix}-unrolled", unrolled),
                steps_per_call=each.steps_per_call,
                state=state,
                defaults=each.defaults,
                fallback=each.fallback,
                fused=self.add(f"{prefix}-fused", whole) if whole else None,
            )

        return Method(
            answer=plan.kind,
            embed=embed,
            prepare=self.add(f"{name}-prepare", prepare),
            finish=self.add(f"{name}-finish", finish),
            rules={key: search(key, each, True) for key, each in plan.rules.items()},
            default_rule=next(iter(plan.rules)),
            fallbacks={key: search(key, each, False) for key, each in plan.fallbacks.items()},
            concepts=plan.concepts,
        )


def _for_a_sparse_row(
    method: MethodPlan, search: SearchPlan, classes: int
) -> tuple[dict[Port, Value], dict[Port, Value]] | None:
    """The `Loop` and `finish` of one row, where the rule leaves most of the vector at 0."""
    if not isinstance(search.rule, Sparse):
        return None
    width = method.width
    loop = lowerings.looped(lambda w: search.objective(SparseRow(w, width)), search.rule, width)
    sparse = replace(method, outcome=lambda w: method.outcome(SparseRow(w, width)))
    return loop, stages.finish(sparse, classes)


def assemble(plan: BundlePlan, methods: Mapping[str, MethodPlan], run: RunIndex) -> Bundle:
    """A bundle in memory, not yet checked and so without an id."""
    graphs = _Graphs()
    embed = graphs.stage("embed", plan.embed)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        classes=run.classes,
        preprocessing=run.preprocessing,
        predict=tuple(filter(None, (embed, graphs.stage("predict", plan.predict)))),
        reconstruct=graphs.stage("reconstruct", plan.reconstruct),
        default_method=next(iter(methods)),
        methods={
            name: graphs.method(name, method, len(run.classes), embed)
            for name, method in methods.items()
        },
        one_row_at_a_time=plan.one_row_at_a_time,
        probes={
            probe.output.name: graphs.add(probe.output.name, {probe.output: probe.value})
            for probe in plan.probes
        },
    )
    files = {name: content for content, name in graphs.names.items()}
    return Bundle("", manifest, files | {WEIGHTS_FILE: bytes(graphs.weights.content)})
