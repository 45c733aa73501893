"""Build every graph of a plan, and the manifest that ties them together."""

from collections.abc import Mapping

from cfx_export.graphs.serialise import Weights, serialise
from cfx_export.graphs.values import Port, Value
from cfx_export.search import lowerings, stages
from cfx_export.search.plans import BundlePlan, MethodPlan, SearchPlan, Stage
from cfx_runtime.bundle import Bundle
from cfx_runtime.manifest import FORMAT_VERSION, WEIGHTS_FILE, Manifest, Method, Search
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
        def searches(plans: Mapping[str, SearchPlan]) -> dict[str, Search]:
            return {key: self.search(f"{name}-{key}", plans[key], plan.width) for key in plans}

        return Method(
            answer=plan.kind,
            embed=embed,
            prepare=self.add(f"{name}-prepare", stages.prepare(plan, classes)),
            finish=self.add(f"{name}-finish", stages.finish(plan, classes)),
            rules=searches(plan.rules),
            default_rule=next(iter(plan.rules)),
            fallbacks=searches(plan.fallbacks),
            concepts=plan.concepts,
        )

    def search(self, name: str, plan: SearchPlan, width: int) -> Search:
        parts = plan.objective, plan.rule, width
        return Search(
            loop=self.add(f"{name}-loop", lowerings.looped(*parts)),
            unrolled=self.add(f"{name}-unrolled", lowerings.unrolled(*parts, plan.steps_per_call)),
            steps_per_call=plan.steps_per_call,
            state=lowerings.declare_state(plan.rule, width),
            defaults=plan.defaults,
            fallback=plan.fallback,
        )


def assemble(plan: BundlePlan, run: RunIndex) -> Bundle:
    """A bundle in memory, not yet checked and so without an id."""
    graphs = _Graphs()
    embed = graphs.stage("embed", plan.embed)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        classes=run.classes,
        preprocessing=run.preprocessing,
        predict=tuple(filter(None, (embed, graphs.stage("predict", plan.predict)))),
        reconstruct=graphs.stage("reconstruct", plan.reconstruct),
        default_method=next(iter(plan.methods)),
        methods={
            name: graphs.method(name, method, len(run.classes), embed)
            for name, method in plan.methods.items()
        },
    )
    files = {name: content for content, name in graphs.names.items()}
    return Bundle("", manifest, files | {WEIGHTS_FILE: bytes(graphs.weights.content)})
