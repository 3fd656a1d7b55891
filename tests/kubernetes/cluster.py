"""A Kubernetes of one node, from its real programs. They end with the namespaces that they run in."""

import contextlib
import json
import os
import secrets
import subprocess
from pathlib import Path

from support import HERE, NODE, Failed, eventually, get, kubectl, run

SERVICES = "10.251.0.0/24"
PODS = "10.252.0.0/24"
CONTAINERD = "/run/containerd/weir.sock"


def directory():
    return Path(os.environ["WEIR_CLUSTER"])


def write(name, content):
    path = directory() / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def start(program, *arguments):
    with open(directory() / f"{Path(program).name}.log", "w") as log:
        subprocess.Popen([program, *arguments], stdout=log, stderr=log)


def state():
    """Titles and texts that help to explain a failure."""
    for log in sorted(directory().glob("*.log")):
        yield log.name, "\n".join(line[:400] for line in log.read_text().splitlines()[-10:])
    with contextlib.suppress(Failed):
        yield "pods", kubectl("get", "pods,events", "--all-namespaces")
    for log in sorted(Path("/var/log/pods").glob("test-*/gateway/*.log")):
        with contextlib.suppress(FileNotFoundError):
            yield str(log), log.read_text()[-2000:]


def start_api_server():
    key, certificate, token = directory() / "key.pem", directory() / "cert.pem", secrets.token_hex()
    run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=kubernetes"),
        *("-addext", f"subjectAltName=IP:{NODE}", "-keyout", key, "-out", certificate),
    )
    server = {"server": f"https://{NODE}:6443", "certificate-authority": str(certificate)}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    write("kubeconfig", kubeconfig).chmod(0o600)
    tokens = write("tokens.csv", f"{token},admin,admin,system:masters")
    start("etcd", f"--data-dir={directory()}/etcd")
    start(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--advertise-address={NODE}",
        f"--service-cluster-ip-range={SERVICES}",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={tokens}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--kubelet-preferred-address-types=InternalIP",
    )
    eventually("the API server is ready", lambda: kubectl("get", "--raw", "/readyz"))
    kubectl("apply", "-f", HERE / "crds.yml")
    kubectl("wait", "--for=condition=Established", "--timeout=120s", "-f", HERE / "crds.yml")


def start_containerd():
    addresses = {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
    config = f"""
        version = 2
        root = "{directory()}/containerd"
        state = "/run/containerd"
        grpc.address = "{CONTAINERD}"
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "docker.io/weir-stand-in/pause:latest"
        # Root in a container may lack the capability to lower the score.
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni.bin_dir = "{os.environ["WEIR_CNI"]}"
        cni.conf_dir = "{write("cni/pods.conflist", network).parent}"
    """
    start("containerd", "--config", write("containerd.toml", config))
    ctr = ("ctr", "--address", CONTAINERD, "--namespace", "k8s.io")
    eventually("containerd answers", lambda: run(*ctr, "version"))
    run(*ctr, "images", "import", directory() / "images.tar")


def start_node():
    kubeconfig = f"--kubeconfig={os.environ['KUBECONFIG']}"
    alone = (kubeconfig, "--leader-elect=false", "--secure-port=0")
    start(
        "kube-controller-manager",
        *alone,
        "--node-monitor-grace-period=10m",
        "--flex-volume-plugin-dir=/run/volume-plugins",
    )
    start("kube-scheduler", *alone)
    start_containerd()
    score = int(Path("/proc/self/oom_score_adj").read_text())
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD}",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "volumePluginDir": "/run/volume-plugins",
        "resolvConf": "",
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": score,
        # It refuses to start, and changes nothing, if it wants a sysctl that `isolate` has not covered.
        "protectKernelDefaults": True,
        # A full disk on the host must evict no pod, and remove no image.
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        # How often a changed ConfigMap reaches the pods: a minute by default.
        "syncFrequency": "3s",
    }
    node = (kubeconfig, "--hostname-override=node")
    start("kubelet", *node, f"--node-ip={NODE}", f"--config={write('kubelet.json', kubelet)}")
    start(
        "kube-proxy",
        *node,
        "--proxy-mode=nftables",
        f"--cluster-cidr={PODS}",
        f"--oom-score-adj={score}",
        # With 0 it leaves the sysctls alone.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    )
    eventually("the node has joined", lambda: get("node", "node"))
    kubectl("wait", "--for=condition=Ready", "--timeout=120s", "node/node")


def start_redis():
    program = os.environ.get("WEIR_REDIS_SERVER") or "redis-server"
    start(program, "--bind", NODE, "--requirepass", "password", "--save", "", "--dir", directory())


def make_namespace(name):
    """With the Secret that the manual asks for."""
    levels = {f"pod-security.kubernetes.io/{action}": "restricted" for action in ("enforce", "warn")}
    url = f"redis://:password@{NODE}:6379"
    objects = [
        {"kind": "Namespace", "metadata": {"name": name, "labels": levels}},
        {"kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}},
        {
            "kind": "Secret",
            "metadata": {"name": "weir-redis", "namespace": name},
            # A new secret starts new buckets, so no test meets another's counts.
            "stringData": {"url": url, "secret": secrets.token_hex()},
        },
    ]
    items = [{"apiVersion": "v1", **each} for each in objects]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    kubectl("apply", "--server-side", "-f", "-", stdin=listed)


def empty_namespace(name):
    """Deleting the namespace would need the controller manager, and would wait for the pods' grace."""
    kubectl("delete", "-n", name, "deployments,replicasets,hpa", "--all", "--wait=false")
    kubectl("delete", "-n", name, "pods", "--all", "--now", "--wait=false")
