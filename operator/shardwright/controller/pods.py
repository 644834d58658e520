"""Why a pod does not run, and whether waiting will help. No I/O."""

from datetime import datetime, timedelta

from shardwright.controller.findings import Note, one_line
from shardwright.controller.kube import is_terminating, name_of
from shardwright.workloads import Manifest

_BAD_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_BAD_CONTAINER = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_CRASHES = 3
# Time for an autoscaler to add a node, or for a volume to be provisioned.
_SCHEDULING_PATIENCE = timedelta(minutes=3)


def why_stuck(pod: Manifest, now: datetime) -> Note | None:
    """A cause that needs a person."""
    if is_terminating(pod):
        return None
    name = name_of(pod)
    for container in pod.get("status", {}).get("containerStatuses", ()):
        state = container.get("state", {})
        waiting = state.get("waiting", {})
        if waiting.get("reason") in _BAD_IMAGE:
            # Not the kubelet's words, which alternate between the error and the back-off.
            return Note(
                "ImageUnavailable",
                f"Pod {name} cannot pull image {pod['spec']['containers'][0]['image']}. Correct its name or "
                f"spec.postgres.imagePullSecrets; `kubectl describe pod {name}` has the registry's answer.",
            )
        if waiting.get("reason") in _BAD_CONTAINER:
            return Note("PodFailing", f"Pod {name} cannot start: {one_line(waiting.get('message', ''))}")
        ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
        if ended and ended["exitCode"] and container["restartCount"] >= _CRASHES and not container["ready"]:
            running_since = state.get("running", {}).get("startedAt")
            if not running_since or _crashed_lately(ended, now):
                cause = _last_words(ended.get("message", "")) or ended.get("reason", "")
                return Note("PodFailing", f"Pod {name} keeps crashing: {cause} (see `kubectl logs {name}`)")
    unscheduled = _unscheduled(pod)
    if unscheduled and now - datetime.fromisoformat(unscheduled["lastTransitionTime"]) > _SCHEDULING_PATIENCE:
        return Note("Unschedulable", f"Pod {name} fits on no node: {unscheduled.get('message', '')}")
    return None


def why_pending(pod: Manifest) -> str | None:
    """The scheduler's words, while they may yet be overtaken."""
    unscheduled = _unscheduled(pod)
    return f"{name_of(pod)} is not scheduled: {unscheduled.get('message', '')}" if unscheduled else None


def _unscheduled(pod: Manifest) -> Manifest | None:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((c for c in conditions if (c["type"], c["status"]) == ("PodScheduled", "False")), None)


def _crashed_lately(ended: Manifest, now: datetime) -> bool:
    """Whether the last run was short and recent, so that this one is probably another try."""
    if not ended.get("startedAt"):
        return False
    return now - datetime.fromisoformat(ended["startedAt"]) < timedelta(minutes=6)


def _last_words(log: str) -> str:
    lines = [line for line in log.splitlines() if line.strip()]
    fatal = [line[line.index("FATAL:") :] for line in lines if "FATAL:" in line]
    return one_line((fatal or lines or [""])[-1])[:300]
