//! Namespaces in which a test has hosts, links and mounts of its own, and can reach nothing else.

use std::process::Command;

use crate::lab::Run;

const INSIDE: &str = "TIDEWHEEL_TEST_IS_INSIDE";

#[track_caller]
pub fn shell(script: &str) {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

/// False in the test as cargo started it, once it has passed in new namespaces. True in those.
pub fn is_in_own_namespaces() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        shell("mount -t tmpfs none /run; ip link set lo up");
        return true;
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--net", "--mount-proc", "--pid", "--fork", "--kill-child"]);
    let output = unshare
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", &name])
        .env(INSIDE, "")
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8_lossy_owned);
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}{stderr}");
    false
}

/// Makes hosts on one switch. Host `n` has the address 10.0.0.`n + 1`, and the test itself 10.0.0.99.
pub fn make_hosts(count: usize) {
    shell("ip link add switch type bridge; ip address add 10.0.0.99/24 dev switch; ip link set switch up");
    for host in 0..count {
        shell(&format!(
            "ip netns add host{host}
             ip link add port{host} type veth peer name wire netns host{host}
             ip link set port{host} master switch up
             ip -n host{host} address add 10.0.0.{}/24 dev wire
             ip -n host{host} link set wire up",
            host + 1
        ));
    }
}

impl Run {
    pub fn on_host(self, host: usize) -> Self {
        let mut command = Command::new("ip");
        command
            .args(["netns", "exec", &format!("host{host}")])
            .arg(self.0.get_program())
            .args(self.0.get_args());
        command.current_dir(self.0.get_current_dir().unwrap());
        Self(command)
    }
}
