"""The server's HTTP routes: the health check, the REST API, public links and the pages."""

from django.http import HttpRequest, JsonResponse
from django.urls import include, path, re_path
from django.views.decorators.csrf import csrf_exempt
from drf_spectacular.views import SpectacularJSONAPIView
from rest_framework.routers import SimpleRouter

from apps.accounts.api import ChangeViewSet, TokenViewSet, UserViewSet
from apps.board.api import BoardViewSet
from apps.board.pins import PinsView
from apps.board.variants.api import VariantsViewSet
from apps.common.health import HealthView, healthz
from apps.datasets.api import UploadViewSet
from apps.harnesses.api import HarnessViewSet
from apps.infrastructure.api import JudgeViewSet
from apps.infrastructure.cluster_api import ClusterViewSet
from apps.ingest.api import EventsView, JobEventsView
from apps.metrics.api import WebhookView
from apps.outcomes import api as outcomes
from apps.outcomes.row_api import KeptTranscriptsView, OutcomesView
from apps.penalties import api as penalties
from apps.penalties import hack_api as hacks
from apps.penalties.backtest_api import FindingsView, RuleBacktestsView
from apps.runs.sweep_api import SweepViewSet
from apps.sharing import api as sharing
from apps.trajectories.api import RunMediaView, TrajectoriesView, TrajectoryView
from apps.workbench import api as workbench
from apps.workbench.code_api import CodeView
from apps.workbench.synthesis_api import SynthesisViewSet
from apps.workspace import tidying_api as tidying
from apps.workspace.run_api import ListedRunViewSet
from frontend.export import ExportView


@csrf_exempt
def no_such_route(request: HttpRequest) -> JsonResponse:
    """Answers an unknown path under /api/ with a 404 in JSON, so that it does not fall through to the pages."""
    return JsonResponse({"detail": "No such route. Routes end in '/', and /api/v1/schema/ lists them."}, status=404)


router = SimpleRouter(use_regex_path=False)
router.register("users", UserViewSet)
router.register("tokens", TokenViewSet)
router.register("changes", ChangeViewSet)
router.register("uploads", UploadViewSet)
router.register("datasets", tidying.RemovableDatasetViewSet)
router.register("harnesses", HarnessViewSet, "harness")
router.register("runs", ListedRunViewSet)
router.register("runs", BoardViewSet, "board")
router.register("sweeps", SweepViewSet)
router.register("variants", VariantsViewSet, "variants")
router.register("shares", sharing.ShareViewSet)
router.register("jobs", tidying.RemovableJobViewSet)
router.register("runs", workbench.RunJobsViewSet, "run-job")
router.register("jobs", workbench.JobResultsViewSet, "job-result")
router.register("jobs", SynthesisViewSet, "synthesis")
router.register("judges", JudgeViewSet)
router.register("clusters", ClusterViewSet)
router.register("rules", penalties.RuleViewSet, "rule")
router.register("strategies", penalties.StrategyViewSet, "strategy")

api = [
    *router.urls,
    path("runs/<int:pk>/events/", EventsView.as_view()),
    path("jobs/<int:pk>/events/", JobEventsView.as_view()),
    path("runs/<int:pk>/pins/", PinsView.as_view()),
    path("health/", HealthView.as_view()),
    path("runs/<int:pk>/webhook/", WebhookView.as_view()),
    path("runs/<int:pk>/shares/", sharing.RunSharesView.as_view()),
    path("sweeps/<int:pk>/shares/", sharing.SweepSharesView.as_view()),
    path("runs/<int:pk>/bundle/", sharing.BundleView.as_view()),
    path("runs/<int:pk>/html/", ExportView.as_view()),
    path("code/", CodeView.as_view()),
    path("plans/", workbench.PlansView.as_view()),
    path("trials/", workbench.TrialsView.as_view()),
    path("bundles/", sharing.BundlesView.as_view()),
    path("transcripts/", sharing.TranscriptsView.as_view()),
    path("runs/<int:pk>/tasks/", outcomes.TasksView.as_view()),
    path("runs/<int:pk>/outcomes/", OutcomesView.as_view()),
    path("runs/<int:pk>/transcripts/", KeptTranscriptsView.as_view()),
    path("runs/<int:pk>/explanation/", outcomes.ExplanationView.as_view()),
    path("runs/<int:pk>/questions/", outcomes.QuestionsView.as_view()),
    path("runs/<int:pk>/penalties/", penalties.PenaltiesView.as_view()),
    path("runs/<int:pk>/penalties/<str:name>/", penalties.PenaltyView.as_view()),
    path("runs/<int:pk>/penalties/<str:name>/preview/", penalties.PreviewView.as_view()),
    path("runs/<int:pk>/penalties/<str:name>/backtest/", penalties.BacktestView.as_view()),
    path("runs/<int:pk>/backtests/", RuleBacktestsView.as_view()),
    path("jobs/<int:pk>/findings/", FindingsView.as_view()),
    path("runs/<int:pk>/flags/", hacks.FlagsView.as_view()),
    path("runs/<int:pk>/flags/<int:flag_id>/", hacks.FlagView.as_view()),
    path("runs/<int:pk>/detectors/", hacks.DetectorsView.as_view()),
    path("runs/<int:pk>/verdicts/", hacks.VerdictsView.as_view()),
    path("runs/<int:pk>/quarantine/", hacks.QuarantineView.as_view()),
    path("runs/<int:pk>/hack-audits/", hacks.AuditsView.as_view()),
    path("runs/<int:pk>/hack-audits/schedule/", hacks.ScheduleView.as_view()),
    path("runs/<int:pk>/media/<str:name>/", RunMediaView.as_view()),
    path("runs/<int:pk>/trajectories/", TrajectoriesView.as_view()),
    path("runs/<int:pk>/trajectories/<int:sequence_id>/", TrajectoryView.as_view()),
    path("archive/", tidying.TidyingView.as_view(verb="archive")),
    path("unarchive/", tidying.TidyingView.as_view(verb="unarchive")),
    path("bin/", tidying.BinView.as_view()),
    path("bin/restore/", tidying.TidyingView.as_view(verb="restore")),
    path("bin/purge/", tidying.TidyingView.as_view(verb="purge")),
    path("storage/", tidying.StorageView.as_view()),
    path("schema/", SpectacularJSONAPIView.as_view()),
]

urlpatterns = [
    path("healthz", healthz),
    path("api/v1/", include(api)),
    re_path("^api/", no_such_route),
    path("", include("frontend.public")),
    path("", include("frontend.urls")),
]
