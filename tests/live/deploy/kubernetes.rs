//! A real control plane makes pods from the manifests, and walsoak is started as each pod says.

use std::collections::BTreeSet;
use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tempfile::TempDir;

use super::control_plane::ControlPlane;
use super::{assert_monitor_waits_for, launch, publisher, read, terminate, write_with_mode};
use crate::dashboard::{http_get, list, text};
use crate::server::wait_for;
use crate::walsoak::{Walsoak, assert_nothing_left, free_port};

/// Does what the manual says: it makes the Secret `name`, and applies the manifest.
fn apply(plane: &ControlPlane, name: &str, services: &str, manifest: &str) {
    plane.write("services", services);
    plane.kubectl(&format!(
        "create secret generic {name} --from-file=pg_service.conf=services"
    ));
    plane.write("manifest.yaml", manifest);
    plane.kubectl("apply --validate=strict --filename=manifest.yaml");
}

/// Returns the pods that a Service selects, whose port it must name.
fn pods_behind(plane: &ControlPlane, service: &str) -> Vec<Value> {
    let spec = &plane.get(&format!("service {service}"))["spec"];
    let mut selector = Vec::new();
    for (label, value) in spec["selector"].as_object().unwrap() {
        selector.push(format!("{label}={}", text(value)));
    }
    let pods = plane.get(&format!("pods --selector={}", selector.join(",")));
    for pod in list(&pods["items"]) {
        let port = &pod["spec"]["containers"][0]["ports"][0];
        assert_eq!(port["name"], spec["ports"][0]["targetPort"]);
    }
    list(&pods["items"]).to_vec()
}

fn wait_for_pods(plane: &ControlPlane, service: &str, count: usize) -> Vec<Value> {
    let pods = wait_for(&format!("the pods of {service}"), || {
        let pods = pods_behind(plane, service);
        (pods.len() >= count).then_some(pods)
    });
    assert_eq!(pods.len(), count, "{service}");
    pods
}

/// Fills `root` with the pod's volumes, and returns the paths at which they are mounted.
fn mount_volumes<'p>(plane: &ControlPlane, pod: &'p Value, root: &TempDir) -> Vec<&'p str> {
    let mut paths = Vec::new();
    for mount in list(&pod["spec"]["containers"][0]["volumeMounts"]) {
        let path = text(&mount["mountPath"]);
        paths.push(path);
        let dir = root.path().join(path.trim_start_matches('/'));
        fs::create_dir_all(&dir).unwrap();
        let volumes = list(&pod["spec"]["volumes"]);
        let volume = volumes.iter().find(|it| it["name"] == mount["name"]);
        let source = &volume.unwrap()["secret"];
        let Some(secret) = source["secretName"].as_str() else {
            continue;
        };
        assert_eq!(source["defaultMode"], 0o440);
        let secret = plane.get(&format!("secret {secret}"));
        for (name, encoded) in secret["data"].as_object().unwrap() {
            let content = BASE64_STANDARD.decode(text(encoded)).unwrap();
            write_with_mode(&dir.join(name), &content, 0o440);
        }
    }
    paths
}

/// Stands in for the kubelet. Only the address of the metrics and the mounted paths are changed.
fn start(plane: &ControlPlane, pod: &Value) -> (Walsoak, TempDir) {
    let container = &pod["spec"]["containers"][0];
    assert!(text(&container["image"]).ends_with(concat!(":", env!("CARGO_PKG_VERSION"))));
    let (root, port) = (TempDir::new().unwrap(), free_port());
    let mounted = mount_volumes(plane, pod, &root);
    let address = format!("0.0.0.0:{}", container["ports"][0]["containerPort"]);
    let localize = |word: &str| {
        let mut word = word.replace(&address, &format!("127.0.0.1:{port}"));
        assert!(!word.contains("0.0.0.0"), "{word} is not the pod's port");
        if let Some(path) = mounted.iter().find(|path| word.contains(**path)) {
            word = word.replace(path, &format!("{}{path}", root.path().display()));
        }
        word
    };
    let mut arguments = Vec::new();
    for argument in list(&container["args"]) {
        arguments.push(localize(text(argument)));
    }
    let mut environment = Vec::new();
    for variable in list(&container["env"]) {
        // The Job's controller adds the pod's index by reference, and walsoak does not read that.
        if let Some(value) = variable["value"].as_str() {
            environment.push((text(&variable["name"]).to_owned(), localize(value)));
        }
    }
    let mut walsoak = launch(&arguments, &environment, port);
    for probe in ["readinessProbe", "livenessProbe"] {
        if let Some(path) = container[probe]["httpGet"]["path"].as_str() {
            let probed_port = &container[probe]["httpGet"]["port"];
            assert_eq!(probed_port, &container["ports"][0]["name"]);
            assert_eq!(walsoak.wait_for(probe, |_| http_get(port, path)), "OK");
        }
    }
    (walsoak, root)
}

fn end_pod(plane: &ControlPlane, pod: &Value, phase: &str) {
    plane.kubectl(&format!(
        r#"patch pod {} --subresource=status --patch='{{"status": {{"phase": "{phase}"}}}}'"#,
        text(&pod["metadata"]["name"])
    ));
}

#[test]
#[ignore = "make test-deploy runs it"]
fn each_publisher_gets_a_monitor_that_is_ready_while_the_publisher_is_down() {
    let plane = ControlPlane::start();
    let (server, services) = publisher();
    let manifest = read("kubernetes/monitor.yaml");
    apply(&plane, "walsoak-db1", "", &manifest);
    let second = manifest.replace("db1", "db2");
    apply(&plane, "walsoak-db2", &services, &second);
    let pods = wait_for_pods(&plane, "walsoak-db2", 1);
    assert_ne!(pods, wait_for_pods(&plane, "walsoak-db1", 1));

    server.stop().unwrap();
    let (mut monitor, _root) = start(&plane, &pods[0]);
    assert_monitor_waits_for(&server, &mut monitor);
    assert_ne!(terminate(monitor).status, Some(2));
    assert_nothing_left(&server);
}

#[test]
#[ignore = "make test-deploy runs it"]
fn each_pod_of_a_soak_writes_its_own_load_and_none_is_started_again() {
    let plane = ControlPlane::start();
    let (server, services) = publisher();
    let manifest = read("kubernetes/soak.yaml");
    apply(&plane, "walsoak-soak", &services, &manifest);
    let pods = wait_for_pods(&plane, "walsoak-soak", 3);

    let mut runs = Vec::new();
    for pod in &pods {
        runs.push(start(&plane, pod));
    }
    for (walsoak, _) in &mut runs {
        walsoak.receive(50);
    }
    let schemas = "SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'walsoak%'";
    assert_eq!(server.value(schemas), "3");
    let mut seeds = BTreeSet::new();
    for (walsoak, root) in runs {
        let mut ended = terminate(walsoak);
        let run_file = fs::read(root.path().join("runs/run.json")).unwrap();
        ended.report = serde_json::from_slice(&run_file).unwrap();
        assert!(!ended.report.to_string().contains("ecret"));
        seeds.insert(ended.delivered_all().count("config.seed"));
    }
    assert_eq!(seeds.len(), 3);
    assert_nothing_left(&server);

    end_pod(&plane, &pods[0], "Failed");
    let status = wait_for("the Job to count the failure", || {
        let status = plane.get("job walsoak-soak")["status"].take();
        (status["failed"] == 1).then_some(status)
    });
    assert!(status["failedIndexes"].is_string() && status["active"] == 2);
    for pod in &pods[1..] {
        end_pod(&plane, pod, "Succeeded");
    }
    plane.kubectl("wait job walsoak-soak --for=condition=Failed --timeout=60s");
    assert_eq!(plane.get("job walsoak-soak")["status"]["succeeded"], 2);
    assert_eq!(pods_behind(&plane, "walsoak-soak").len(), 3);
}
