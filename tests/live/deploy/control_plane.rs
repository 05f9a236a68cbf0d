//! A real etcd, kube-apiserver and kube-controller-manager on loopback. There is no node, so the
//! pods that the controllers make are never started.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::output_of;
use crate::server::wait_until;
use crate::walsoak::free_port;

const NAMESPACE: &str = "walsoak";

/// Prefers what scripts/install-kubernetes has installed to what is on PATH.
fn program(package: &str, name: &str) -> PathBuf {
    let home = std::env::var("HOME").unwrap_or_default();
    for prefix in ["/opt/walsoak".into(), format!("{home}/.cache/walsoak")] {
        let path = Path::new(&prefix).join(package).join("bin").join(name);
        if path.exists() {
            return path;
        }
    }
    name.into()
}

pub struct ControlPlane {
    children: Vec<(&'static str, Child)>,
    dir: TempDir,
}

impl ControlPlane {
    /// Starts one whose namespace refuses a pod that is not of the standard `restricted`.
    pub fn start() -> ControlPlane {
        let mut plane = ControlPlane {
            children: Vec::new(),
            dir: TempDir::new().unwrap(),
        };
        let etcd_url = plane.start_etcd();
        plane.start_api_server(&etcd_url);
        plane.spawn(
            "kubernetes-server",
            "kube-controller-manager",
            "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false
             --controllers=deployment,replicaset,job,serviceaccount",
        );
        plane.kubectl(&format!("create namespace {NAMESPACE}"));
        plane.kubectl(&format!(
            "label namespace {NAMESPACE} pod-security.kubernetes.io/enforce=restricted \
             pod-security.kubernetes.io/warn=restricted"
        ));
        plane.wait_until_succeeds("get serviceaccount default");
        plane
    }

    fn start_etcd(&mut self) -> String {
        let [client, peer] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let flags = format!(
            "--data-dir=etcd-data --listen-client-urls={client} --advertise-client-urls={client}
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer}
             --initial-cluster=default={peer}"
        );
        self.spawn("etcd", "etcd", &flags);
        client
    }

    fn start_api_server(&mut self, etcd_url: &str) {
        let port = free_port();
        let url = format!("https://127.0.0.1:{port}");
        let token = format!("{:032x}", rand::random::<u128>());
        self.write("tokens.csv", &format!("{token},test,1,system:masters\n"));
        let new_key = ["ecparam", "-name", "prime256v1", "-genkey", "-noout"];
        let key = output_of(Command::new("openssl").args(new_key));
        self.write("signing.key", &key);
        let cluster = json!({ "server": url, "certificate-authority": "certs/apiserver.crt" });
        let context = json!({ "cluster": "test", "user": "test", "namespace": NAMESPACE });
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "test", "user": { "token": token } }],
            "contexts": [{ "name": "test", "context": context }],
            "current-context": "test",
        });
        self.write("kubeconfig", &config.to_string());
        let flags = format!(
            "--etcd-servers={etcd_url} --bind-address=127.0.0.1 --secure-port={port}
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs
             --token-auth-file=tokens.csv --authorization-mode=RBAC
             --service-account-issuer={url} --service-account-key-file=signing.key
             --service-account-signing-key-file=signing.key --service-cluster-ip-range=192.0.2.0/24"
        );
        self.spawn("kubernetes-server", "kube-apiserver", &flags);
        self.wait_until_succeeds("get --raw /readyz");
    }

    /// Returns a command that sees none of the user's own clusters or proxies.
    fn command(&self, package: &str, name: &str) -> Command {
        let mut command = Command::new(program(package, name));
        command.current_dir(&self.dir).stdin(Stdio::null());
        command.env_clear().env("HOME", self.dir.path());
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    fn spawn(&mut self, package: &str, name: &'static str, flags: &str) {
        let log = File::create(self.dir.path().join(name)).unwrap();
        let mut command = self.command(package, name);
        command.args(flags.split_whitespace()).stderr(log);
        let child = command.spawn().expect("run `make test-deploy`");
        self.children.push((name, child));
    }

    fn kubectl_command(&self, arguments: &str) -> Command {
        let mut command = self.command("kubernetes-client", "kubectl");
        command.args(["--kubeconfig=kubeconfig", "--request-timeout=60s"]);
        command.args(shell_words::split(arguments).unwrap());
        command
    }

    fn wait_until_succeeds(&mut self, arguments: &str) {
        wait_until(arguments, || {
            for (name, child) in &mut self.children {
                if child.try_wait().unwrap().is_some() {
                    let log = fs::read_to_string(self.dir.path().join(&name)).unwrap();
                    panic!("{name} has ended:\n{log}");
                }
            }
            let output = self.kubectl_command(arguments).output();
            output.expect("run `make test-deploy`").status.success()
        });
    }

    /// Writes a file where kubectl finds it.
    pub fn write(&self, name: &str, content: &str) {
        fs::write(self.dir.path().join(name), content).unwrap();
    }

    /// Runs kubectl, which must succeed without a warning.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        output_of(&mut self.kubectl_command(arguments))
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} --output=json"))).unwrap()
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        for (_, child) in self.children.iter_mut().rev() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
