"""Select the view for a run's kind. The views are lazy imports, so only one of them is loaded."""

from reviewgraph.engine.records import Run
from reviewgraph.report.views.base import RunView
lazy from reviewgraph.report.views.flow import FLOW_VIEW
lazy from reviewgraph.report.views.migration import MIGRATION_VIEW
lazy from reviewgraph.report.views.review import REVIEW_VIEW


def get_run_view(run: Run) -> RunView:
    match run.kind:
        case "review":
            return REVIEW_VIEW
        case "migrate":
            return MIGRATION_VIEW
        case "flow":
            return FLOW_VIEW
