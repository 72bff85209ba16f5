"""The dependency graph of a flow: step order, ancestors, and the steps that repeat together."""

from collections.abc import Iterable
from graphlib import TopologicalSorter

lazy import networkx as nx

from reviewgraph.flow.spec import Flow, LoopSpec


class StepGraph:
    """The graph of `needs`. The constructor raises `graphlib.CycleError` if it has a cycle.

    Every method returns steps in the order of `order`.
    """

    def __init__(self, flow: Flow) -> None:
        self._steps = flow.steps
        needs = {name: step.needs for name, step in flow.steps.items()}
        TopologicalSorter(needs).prepare()
        # An edge points from a step to a step that it needs.
        self._dependencies: nx.DiGraph[str] = nx.DiGraph(needs)
        self._ancestors = {name: nx.descendants(self._dependencies, name) for name in needs}
        self.order: list[str] = list(nx.dfs_postorder_nodes(self._dependencies))
        """The step names in file order, except that every step follows its `needs`."""

    def list_ancestors(self, name: str) -> list[str]:
        """Return the steps that the step `name` needs, directly or indirectly."""
        return [other for other in self.order if other in self._ancestors[name]]

    def list_downstream(self, names: Iterable[str]) -> list[str]:
        """Return the steps in `names` and all steps that depend on them."""
        roots = set(names)
        return [name for name in self.order if name in roots or roots & self._ancestors[name]]

    def find_loop(self, name: str) -> LoopSpec | None:
        """Return the loop that a failure of step `name` triggers.

        That is the step's `loop` if it has one, and otherwise the nearest loop that contains it.
        """
        if self._steps[name].loop or self._steps[name].allow_failure:
            return self._steps[name].loop
        loops = (self._steps[dependent].loop for dependent in self.list_downstream([name]))
        return next(
            (loop for loop in loops if loop and name in self.list_downstream(loop.to)), None
        )

    def list_groups(self) -> list[tuple[str, ...]]:
        """Partition the steps: overlapping loops form one group, and other steps singletons.

        A group runs round by round, so the input of a round does not depend on timing.
        """
        graph = self._dependencies.copy()
        for name, step in self._steps.items():
            for member in self.list_downstream(step.loop.to) if step.loop else ():
                if name not in self._ancestors[member]:
                    graph.add_edges_from([(member, name), (name, member)])
        groups = [
            tuple(sorted(component, key=self.order.index))
            for component in nx.strongly_connected_components(graph)
        ]
        return sorted(groups, key=lambda group: self.order.index(group[0]))
