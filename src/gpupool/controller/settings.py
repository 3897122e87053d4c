"""The controller's settings, as the chart writes them."""

import msgspec

from gpupool.admission import AdmissionSettings
from gpupool.controller.admission.certificates import WebhookNames
from gpupool.portal.settings import PortalSettings
from gpupool.scheduling.settings import PlacementSettings, PreemptionSettings


class ControllerSettings(
    msgspec.Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True
):
    namespace: str = "gpupool-system"
    scheduler_lease: str = "gpupool-scheduler"
    webhook: WebhookNames = WebhookNames()
    admission: AdmissionSettings = AdmissionSettings()
    placement: PlacementSettings = PlacementSettings()
    preemption: PreemptionSettings = PreemptionSettings()
    replaces_volcano: bool = False
    evict_over_grant: bool = False
    portal: PortalSettings = PortalSettings()
