"""What a tenant's pod can reach of gpupool, and that it cannot shut the API server out."""

import json

import pytest

from tests.cluster.driving import SYSTEM, container, memory, pod

pytestmark = pytest.mark.cluster

# Tries each port of gpupool's controller, then holds more connections than its metrics port has.
NEIGHBOUR = """
import json, socket, sys, time
def reach(host, port):
    try:
        return socket.create_connection((host, port), timeout=20)
    except ConnectionRefusedError:
        return None
controller = sys.argv[1]
ports = [port for port in (9401, 9402, 9403, 9443) if reach(controller, port)]
crowd = [reach(controller, port) for port in (9401, 9443) for _ in range(300)]
print(json.dumps(ports), flush=True)
time.sleep(300)
"""


def test_a_pod_reaches_every_port_but_the_extenders_and_its_crowd_shuts_nobody_out(cluster):
    controllers = cluster.api.items("pods", SYSTEM, labelSelector="app.kubernetes.io/component=controller")
    controller = next(each for each in controllers if "deletionTimestamp" not in each["metadata"])
    command = ["python", "-c", NEIGHBOUR, controller["status"]["podIP"]]
    # On the controller's own node, where it comes closest.
    place = {"nodeName": controller["spec"]["nodeName"], "containers": [container({}, command=command)]}
    cluster.apply(pod("neighbour", **place))
    assert json.loads(cluster.logs("neighbour")) == [9401, 9403, 9443]

    cluster.apply(pod("tenant", memory(1024)))
    cluster.running("tenant")  # so the extender does listen
    metrics = f"/api/v1/namespaces/{SYSTEM}/pods/{controller['metadata']['name']}:9401/proxy/metrics"
    assert "gpupool_" in cluster.kubectl("get", "--raw", metrics).stdout
