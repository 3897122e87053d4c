"""What admission is told, and what it answers."""

import msgspec

from gpupool.dialects import DialectSettings, Problem, Severity
from gpupool.dialects.pod_view import Json
from gpupool.model.migration import Migration
from gpupool.model.request import Request
from gpupool.remote.settings import RemoteSettings


class AdmissionSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    scheduler_name: str = "gpupool"
    runtime_class_name: str | None = None
    dialects: DialectSettings = DialectSettings()
    migration: Migration = Migration.NONE
    remote: RemoteSettings = msgspec.field(default_factory=RemoteSettings)


class Decision(msgspec.Struct, frozen=True):
    """The input is never changed, but `mutated` shares its untouched parts. A refusal changes nothing."""

    mutated: Json
    problems: tuple[Problem, ...] = ()
    request: Request | None = None

    @property
    def ok(self) -> bool:
        return not self.errors

    @property
    def errors(self) -> tuple[Problem, ...]:
        return self._with(Severity.ERROR)

    @property
    def warnings(self) -> tuple[Problem, ...]:
        return self._with(Severity.WARNING)

    @property
    def notices(self) -> tuple[Problem, ...]:
        return self._with(Severity.NOTICE)

    def _with(self, severity: Severity) -> tuple[Problem, ...]:
        return tuple(problem for problem in self.problems if problem.severity is severity)
