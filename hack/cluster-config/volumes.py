"""Gives each claim of the default StorageClass a directory, and removes it with the claim.

The volumes are of type `local` because the kubelet applies fsGroup to those, as it does to a
cloud disk. It does not for the hostPath volumes of kube-controller-manager's own provisioner.
"""

import json
import shutil
import ssl
import sys
import threading
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

CLASS, PROVISIONER, ROOT = "standard", "local-cluster/directory", Path("/var/lib/volumes")
TLS = ssl.create_default_context(cafile="ca.crt")
HEADERS = {"Authorization": f"Bearer {Path('token').read_text().strip()}", "Content-Type": "application/json"}


def call(method, path, body=None):
    request = Request(sys.argv[1] + path, body and json.dumps(body).encode(), HEADERS, method=method)
    try:
        return urlopen(request, context=TLS)
    except HTTPError as error:
        if (method, error.code) not in (("POST", 409), ("DELETE", 404)):  # already done
            raise


def provision(claim):
    meta, spec = claim["metadata"], claim["spec"]
    if spec.get("storageClassName") != CLASS or spec.get("volumeName"):
        return
    name = f"pvc-{meta['uid']}"
    (ROOT / name).mkdir(parents=True, exist_ok=True)
    any_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    call(
        "POST",
        "/api/v1/persistentvolumes",
        {
            "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": PROVISIONER}},
            "spec": {
                "storageClassName": CLASS,
                "accessModes": spec["accessModes"],
                "capacity": {"storage": spec["resources"]["requests"]["storage"]},
                "claimRef": {key: meta[key] for key in ("namespace", "name", "uid")},
                "persistentVolumeReclaimPolicy": "Delete",
                "local": {"path": str(ROOT / name)},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [any_node]}},
            },
        },
    )


def reclaim(volume):
    meta = volume["metadata"]
    if (
        meta.get("annotations", {}).get("pv.kubernetes.io/provisioned-by") == PROVISIONER
        and volume["status"].get("phase") == "Released"
        and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    ):
        shutil.rmtree(ROOT / meta["name"], ignore_errors=True)
        call("DELETE", f"/api/v1/persistentvolumes/{meta['name']}")


def watch(resource, handle):
    while True:  # each new watch begins with all the objects that exist
        try:
            for event in map(json.loads, call("GET", f"/api/v1/{resource}?watch=1")):
                if event["type"] == "ERROR":
                    raise RuntimeError(event["object"]["message"])
                if event["type"] != "DELETED":
                    handle(event["object"])
        except Exception as error:
            print(resource, repr(error), flush=True)
        time.sleep(1)


call(
    "POST",
    "/apis/storage.k8s.io/v1/storageclasses",
    {
        "metadata": {"name": CLASS, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": PROVISIONER,
    },
)
threading.Thread(target=watch, args=("persistentvolumes", reclaim), daemon=True).start()
watch("persistentvolumeclaims", provision)
