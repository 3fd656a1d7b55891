"""Makes the plain manifests from the chart. Run it as scripts/manifests."""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

HEADER = "# scripts/manifests makes this from the Helm chart. Put your own changes in kustomization.yml.\n"
NAME = "weir-gateway"


def render(*options: str) -> dict[tuple[str, str], Any]:
    """The chart's objects by kind and name, without what belongs to Helm or to kustomization.yml."""
    command = ["helm", "template", NAME, "deploy/helm/weir-gateway", "--kube-version=1.30.0"]
    command += ["--set=autoscaling.enabled=true", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    objects = {}
    for each in filter(None, yaml.safe_load_all(done.stdout)):
        name = each["metadata"]["name"]
        objects[each["kind"], name] = {**each, "metadata": {"name": name}}
    pod = objects["Deployment", NAME]["spec"]["template"]
    # Nothing would update it when weir.toml is edited.
    del pod["metadata"]["annotations"]["checksum/restart"]
    [container] = pod["spec"]["containers"]
    container["image"] = NAME
    # Kubernetes then chooses by the tag.
    del container["imagePullPolicy"]
    return objects


def patch(old: Any, new: Any, path: str = "") -> Iterator[dict[str, Any]]:
    """A JSON patch. It leaves alone what the modes share, such as the image that the base has set."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in new:
            yield from patch(old[key], new[key], f"{path}/{key.replace('~', '~0').replace('/', '~1')}")
    elif path.endswith("/containers"):
        yield from patch(old[0], new[0], f"{path}/0")
    else:
        yield {"op": "replace", "path": path, "value": new}


def manifests() -> dict[str, list[Any]]:
    proxy = render("--set-file=config=deploy/kubernetes/weir.toml")
    envoy = render("--set=mode=envoy", "--set-file=rules.app=deploy/istio/rules.yaml")
    deployment, service = ("Deployment", NAME), ("Service", NAME)
    return {
        "kubernetes/deployment.yml": [proxy[deployment]],
        "kubernetes/service.yml": [proxy[service]],
        "kubernetes/scaling.yml": [proxy["HorizontalPodAutoscaler", NAME], proxy["PodDisruptionBudget", NAME]],
        "istio/deployment.patch.yml": [list(patch(proxy[deployment], envoy[deployment]))],
        "istio/service.patch.yml": [list(patch(proxy[service], envoy[service]))],
        "istio/settings.yml": [envoy["ConfigMap", f"{NAME}-settings"]],
    }


def represent_text(dumper: Any, text: str) -> Any:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


def main() -> None:
    yaml.SafeDumper.add_representer(str, represent_text)
    parser = argparse.ArgumentParser(prog="scripts/manifests")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if they are stale")
    only_check = parser.parse_args().check
    stale = []
    for name, documents in manifests().items():
        path, text = Path("deploy", name), HEADER + yaml.safe_dump_all(documents, sort_keys=False)
        if not only_check:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            stale.append(str(path))
    if stale:
        sys.exit(f"These differ from the chart; run scripts/manifests: {', '.join(stale)}")


if __name__ == "__main__":
    main()
