"""The config of NVIDIA's MIG manager, whose layouts the agent reads as they are."""

from gpupool.importing.fields import Fields
from gpupool.importing.outcome import Reason, action
from gpupool.importing.reading import parse_embedded

LAYOUTS = "mig-configs"


def is_mig_config(root: object) -> bool:
    return isinstance(root, dict) and LAYOUTS in root


def import_mig_config(config: Fields) -> None:
    config.carry((LAYOUTS,), "agent.migConfigs")
    config.leave_rest({"version": Reason("This only names the config's format.")})


def import_mig_configs(data: Fields) -> None:
    """A ConfigMap's data."""
    for key in data.names():
        if (config := parse_embedded(data, key)) and is_mig_config(config.get()):
            data.take((key,), "string")
            import_mig_config(config)
            config.finish()
        else:
            data.leave((key,), action("This key holds no config of NVIDIA's MIG manager. Check it."))
