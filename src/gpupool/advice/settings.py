"""The controller's settings that decide where a pod fits."""

import msgspec

from gpupool.admission import AdmissionSettings
from gpupool.kube.release import USUAL_NAMESPACE
from gpupool.scheduling.settings import PlacementSettings, PreemptionSettings


class PoolSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    namespace: str = USUAL_NAMESPACE
    scheduler_lease: str = "gpupool-scheduler"
    admission: AdmissionSettings = AdmissionSettings()
    placement: PlacementSettings = PlacementSettings()
    preemption: PreemptionSettings = PreemptionSettings()

    @classmethod
    def of(cls, controller_settings: object) -> "PoolSettings":
        return msgspec.convert(msgspec.to_builtins(controller_settings), cls)
