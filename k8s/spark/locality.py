"""Spark knows an executor by its pod's IP address, and a shard's host is the address of another pod."""

import json
import ssl
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import Request, urlopen

_API = "https://kubernetes.default.svc"
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def executor_hosts(application: str, api: str = _API, account: Path = _ACCOUNT) -> dict[str, str]:
    """The option `hosts`: for each data pod, an executor of this application on the same machine."""
    executors = _addresses(f"spark-role=executor,spark-app-selector={application}", api, account)
    return {
        address: beside[number % len(beside)]
        for machine, addresses in _addresses("shardflight/server=data", api, account).items()
        if (beside := executors.get(machine))
        for number, address in enumerate(addresses)
    }


def _addresses(labels: str, api: str, account: Path) -> dict[str, list[str]]:
    """Of the running pods with these labels, by machine."""
    namespace, token = ((account / name).read_text().strip() for name in ("namespace", "token"))
    query = urlencode({"labelSelector": labels, "fieldSelector": "status.phase=Running"})
    url = f"{api}/api/v1/namespaces/{namespace}/pods?{query}"
    request = Request(url, headers={"Authorization": f"Bearer {token}"})
    found: dict[str, list[str]] = {}
    with urlopen(request, timeout=30, context=ssl.create_default_context(cafile=account / "ca.crt")) as reply:
        for pod in json.load(reply)["items"]:
            found.setdefault(pod["spec"]["nodeName"], []).append(pod["status"]["podIP"])
    return found
