//! Processes on several hosts, and what comes between them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use crate::lab::{Lab, Process, signal, wait_until};
use crate::network::{is_in_own_namespaces, make_hosts, shell};
use crate::session::{Session, TWO_VIEWS};

const SECRET: &str = "what all of the peers know\n";
const PEERS: &str =
    "--peers 10.0.0.1:7000,10.0.0.2:7000,10.0.0.3:7000 --secret-file secret --peer-timeout 2s";

#[test]
fn three_hosts_come_through_a_cut_link_a_frozen_process_and_a_killed_one() {
    if !is_in_own_namespaces() {
        return;
    }
    make_hosts(3);
    let lab = Lab::new(1_500_000);
    lab.write("secret", SECRET);
    let start = |host| {
        lab.resume(&format!("{PEERS} --process {host} --workers {}", 1 + host % 2)).on_host(host).start()
    };
    let mut hosts: Vec<_> = (0..3).map(start).collect();
    let losses = |process: &Process| process.stderr().matches("Going back to the last checkpoint").count();
    let notice = |watcher: &Process, before| {
        wait_until("the loss to be noticed", || {
            lab.assert_nothing_wrong_is_out();
            losses(watcher) > before
        });
    };

    lab.wait_for_progress();
    shell("ip link set port2 down");
    notice(&hosts[0], 0);
    notice(&hosts[2], 0);
    shell("ip link set port2 up");

    lab.wait_for_progress();
    let before = losses(&hosts[0]);
    hosts[1].signal("STOP");
    notice(&hosts[0], before);
    hosts[1].signal("CONT");

    // Only the first to notice a silence names it, and that may be one of those that are killed.
    let mut said = String::new();
    for (killed, watcher) in [(2, 0), (0, 1)] {
        lab.wait_for_progress();
        let before = losses(&hosts[watcher]);
        hosts[killed].signal("KILL");
        notice(&hosts[watcher], before);
        said += &std::mem::replace(&mut hosts[killed], start(killed)).stderr();
    }
    said.extend(hosts.into_iter().map(|host| host.succeed().stderr));
    assert!(
        said.contains("nothing came from it for 2s") && said.contains("lost process 0 at 10.0.0.1:7000"),
        "{said}"
    );
    lab.assert_as_if_undisturbed();
}

#[test]
fn start_up_names_a_missing_peer_a_wrong_secret_and_another_job() {
    if !is_in_own_namespaces() {
        return;
    }
    let session = Session::with("views", TWO_VIEWS);
    session.write("secret", SECRET);
    session.write("wrong", "what only one of them knows");
    let start = |process: usize, flags: &str| {
        let peers = "--peers 127.0.0.1:7000,127.0.0.1:7001 --start-timeout 3s";
        crate::lab::Run(
            session.command(&format!("replay views --output boards {peers} --process {process} {flags}")),
        )
        .start()
    };
    let right = "--secret-file secret";
    start(0, right).finish().assert_fails(1, &["gave up after 3s on process 1 at 127.0.0.1:7001"]);
    start(1, right).finish().assert_fails(1, &["process 0 at 127.0.0.1:7000 (Connection refused"]);

    let (first, second) = (start(0, right), start(1, "--secret-file wrong"));
    second.finish().assert_fails(1, &["process 0 at 127.0.0.1:7000 has another secret"]);
    first.finish().assert_fails(1, &["process 1 at 127.0.0.1:7001", "called with another secret"]);

    let (first, second) = (start(0, right), start(1, &format!("{right} --top 7")));
    first
        .finish()
        .assert_fails(1, &["process 1 at 127.0.0.1:7001 runs another job: --top is 7 there, and 100 here"]);
    second.finish().assert_fails(1, &["process 0 at 127.0.0.1:7000 runs another job"]);

    let (first, second) =
        (start(0, &format!("{right} --state here")), start(1, &format!("{right} --state there")));
    first.finish().assert_fails(1, &["process 1 at 127.0.0.1:7001 failed", "all must share one state"]);
    second.finish().assert_fails(1, &["there lacks checkpoint 1"]);
    assert_eq!(session.read("boards"), "");

    // Neither a port scan nor a stranger keeps the right peer out.
    let first = start(0, right);
    wait_until("it to listen", || TcpStream::connect("127.0.0.1:7000").is_ok());
    let _silent = TcpStream::connect("127.0.0.1:7000").unwrap();
    start(1, "--secret-file wrong").finish().assert_fails(1, &[]);
    start(1, right).succeed();
    first.succeed();
    assert_eq!(session.read("boards"), session.run("replay views").stdout);
}

/// Passes one connection on, and returns all that went either way.
fn overhear(listener: &TcpListener, target: &str) -> Vec<u8> {
    let (caller, mut callee) = (listener.accept().unwrap().0, None);
    wait_until("process 0 to listen", || (callee = TcpStream::connect(target).ok(), callee.is_some()).1);
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            all.extend(&buffer[..count]);
            to.write_all(&buffer[..count]).ok();
        }
        to.shutdown(Shutdown::Write).ok();
        all
    };
    let callee = callee.unwrap();
    thread::scope(|threads| {
        let there = threads.spawn(|| pass(&caller, &callee));
        [pass(&callee, &caller), there.join().unwrap()].concat()
    })
}

#[test]
fn traffic_beyond_loopback_is_encrypted() {
    if !is_in_own_namespaces() {
        return;
    }
    make_hosts(0);
    let session = Session::with("views", TWO_VIEWS.replace("\"a\"", "\"tell-tale\""));
    session.write("secret", SECRET);
    for (host, is_plain) in [("127.0.0.1", true), ("10.0.0.99", false)] {
        let relay = TcpListener::bind((host, 7100)).unwrap();
        let start = |process, first| {
            let flags =
                format!("--peers {host}:{first},{host}:7001 --process {process} --secret-file secret");
            crate::lab::Run(session.command(&format!("replay views views {flags}"))).start()
        };
        let (first, second) = (start(0, 7000), start(1, 7100));
        let heard = String::from_utf8_lossy_owned(overhear(&relay, &format!("{host}:7000")));
        assert!(first.succeed().stdout.contains("tell-tale") && second.succeed().stdout.is_empty());
        assert_eq!(heard.contains("tell-tale"), is_plain, "on {host}");
        assert!(!heard.contains(SECRET.trim()) && !heard.contains("--top"));
    }
}

#[test]
fn a_process_on_the_same_machine_is_replaced_if_there_is_a_state() {
    let lab = Lab::new(600_000);
    let process = lab.resume("--processes 3").start();
    lab.wait_for_progress();
    signal(process.members()[1], "KILL");
    assert!(process.succeed().stderr.contains("Going back to the last checkpoint"));
    lab.assert_as_if_undisturbed();

    lab.reset();
    let process = lab.replay("--processes 2").start();
    wait_until("output", || lab.path("output").metadata().is_ok_and(|file| file.len() > 0));
    signal(process.members()[0], "KILL");
    process.finish().assert_fails(1, &["lost process 1 at 127.0.0.1:", "With --state"]);
    lab.assert_nothing_wrong_is_out();
}
