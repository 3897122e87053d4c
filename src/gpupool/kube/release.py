"""Finds the namespace that gpupool is installed in."""

from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.objects import Part

USUAL_NAMESPACE = "gpupool-system"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/zz-gpupool"


class _Service(Part, frozen=True):
    namespace: str = USUAL_NAMESPACE


class _ClientConfig(Part, frozen=True):
    service: _Service = _Service()


class _Webhook(Part, frozen=True):
    client_config: _ClientConfig


class _Configuration(Part, frozen=True):
    webhooks: tuple[_Webhook, ...] = ()


async def release_namespace(api: ApiClient) -> str:
    """From an object that only an administrator can write: any tenant can label a pod as gpupool's."""
    try:
        found = await api.get(WEBHOOKS, _Configuration)
    except ApiError as error:
        if error.changed_nothing:  # not installed, or not this user's to read
            return USUAL_NAMESPACE
        raise
    return next((each.client_config.service.namespace for each in found.webhooks), USUAL_NAMESPACE)
