"""A real Kubernetes API server on loopback. It has no kubelet, so it admits pods but runs none."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager

from tests.components import eventually, free_port, program
from tests.deploy.charts import helm, output


class Cluster:
    def __init__(self, folder, url, token):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "clusters": [
                {
                    "name": "test",
                    "cluster": {"server": url, "certificate-authority": "apiserver.crt"},
                }
            ],
        }
        (folder / "config").write_text(json.dumps(config))
        # Nothing else is inherited, so that the caller's own cluster is out of reach.
        self._variables = {
            "KUBECONFIG": str(folder / "config"),
            "HOME": str(folder),
            "PATH": os.environ["PATH"],
        }

    def kubectl(self, *arguments, given=None):
        return subprocess.run(
            [program("kubectl"), "--warnings-as-errors", *arguments],
            input=json.dumps(given),
            env=self._variables,
            capture_output=True,
            text=True,
        )

    def helm(self, *arguments, values=None):
        return helm(*arguments, values=values, env=self._variables)

    def get(self, namespace, *what):
        return json.loads(output(self.kubectl("get", "-n", namespace, *what, "-o", "json")))

    def create(self, item, *arguments):
        return self.kubectl("create", "--filename=-", *arguments, given=item)

    def restricted_namespace(self):
        name = f"test-{secrets.token_hex(4)}"
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        metadata = {"name": name, "labels": labels}
        output(self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
        # A controller would add this.
        output(self.kubectl("create", "-n", name, "serviceaccount", "default"))
        return name


@contextmanager
def running_cluster(folder):
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token = free_port(), secrets.token_hex(16)
    url = f"https://127.0.0.1:{port}"
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run([program("openssl"), "genrsa", "-out", folder / "accounts.key"], check=True)
    commands = [
        f"""etcd --data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients}
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
        --initial-cluster=default={peers}""",
        f"""kube-apiserver --etcd-servers={clients} --bind-address=127.0.0.1 --secure-port={port}
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=.
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
        --service-account-issuer={url} --token-auth-file=tokens.csv --authorization-mode=RBAC
        --service-cluster-ip-range=10.0.0.0/24""",
    ]
    with ExitStack() as stack:
        log, processes = stack.enter_context((folder / "log").open("w")), []
        for name, *arguments in map(str.split, commands):
            process = subprocess.Popen([program(name), *arguments], cwd=folder, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)
        cluster = Cluster(folder, url, token)

        def ready():
            assert all(process.poll() is None for process in processes), (
                folder / "log"
            ).read_text()
            return cluster.kubectl("get", "--raw=/readyz").returncode == 0

        eventually(ready, seconds=120)
        yield cluster
