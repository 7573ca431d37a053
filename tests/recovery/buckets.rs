//! State on a real S3 server: SeaweedFS.

use std::process::Command;

use crate::lab::{Lab, Process, Run, wait_until};
use crate::network::is_in_own_namespaces;
use crate::session::TWO_VIEWS;

const STATE: &str = "s3://jobs/trending";
const IDENTITIES: &str = r#"{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
    "credentials": [{"accessKey": "access", "secretKey": "hidden-words"}]}]}"#;

fn start_server(lab: &Lab) -> Process {
    let mut weed = Command::new("weed");
    let flags = "server -dir=. -ip=127.0.0.1 -s3 -s3.config=identities -master.volumeSizeLimitMB=64 -volume.max=50 \
                 -volume.minFreeSpace=0 -master.electionTimeout=1s";
    weed.args(flags.split_whitespace()).current_dir(lab.path("weed"));
    Run(weed).start()
}

fn with_keys(Run(mut command): Run, secret: &str) -> Run {
    command.env_clear().envs([("AWS_ENDPOINT", "http://127.0.0.1:8333"), ("AWS_ALLOW_HTTP", "true")]);
    command.envs([("AWS_ACCESS_KEY_ID", "access"), ("AWS_SECRET_ACCESS_KEY", secret)]);
    Run(command)
}

#[test]
fn state_on_s3_comes_through_kills_a_rival_and_the_loss_of_the_server() {
    assert!(
        Command::new("weed").arg("version").output().is_ok(),
        "`weed` is not on PATH; `./test` installs it"
    );
    if !is_in_own_namespaces() {
        return;
    }
    let lab = Lab::new(400_000);
    std::fs::create_dir(lab.path("weed")).unwrap();
    lab.write("weed/identities", IDENTITIES);
    let server = start_server(&lab);
    let replay = |flags: &str| lab.replay(&format!("--state {STATE} --checkpoint-every 10ms {flags}"));
    let resume = |flags: &str| with_keys(replay(flags), "hidden-words");
    let tidewheel = |arguments: &str| with_keys(Run(lab.command(arguments)), "hidden-words").finish();
    let state = |command: &str, rest: &str| tidewheel(&format!("state {command} {STATE} {rest}"));
    let frozen_at_start = |run: Run| {
        let process = run.start();
        wait_until("it to resume", || process.stderr().contains("Resuming from checkpoint"));
        process.signal("STOP");
        process
    };
    lab.write("two", TWO_VIEWS);
    let make_bucket = "echo 's3.bucket.create -name jobs' | timeout 10 weed shell -master=127.0.0.1:9333";
    wait_until("the bucket", || {
        Command::new("sh").args(["-c", make_bucket]).output().unwrap();
        tidewheel("replay two --output boards --state s3://jobs/trial").code == 0
    });

    let wrong = with_keys(replay(""), "not-the-words").finish();
    wrong.assert_fails(1, &[STATE, "403"]);
    assert!(!wrong.stderr.contains("not-the-words"));

    resume("--processes 2").crash_at("cleaning:1");
    resume("--workers 3").crash_at("upload:2");
    assert_eq!(state("savepoint", "early").code, 0);
    state("savepoint", "early").assert_fails(1, &["already has a savepoint"]);

    let first = frozen_at_start(resume("--workers 1"));
    let second = frozen_at_start(resume("--workers 1"));
    first.signal("CONT");
    first.finish().assert_fails(1, &["another instance has taken over"]);

    server.kill();
    second.signal("CONT");
    second.finish().assert_fails(1, &["the state in s3://jobs/trending"]);
    lab.assert_nothing_wrong_is_out();
    let _server = start_server(&lab);
    wait_until("the server to be back", || {
        state("inspect", "--verify").code == 0
            && tidewheel("replay two --output boards --state s3://jobs/trial").code == 0
    });
    assert!(resume("--processes 2").succeed().stderr.contains("Resuming from checkpoint"));
    lab.assert_as_if_undisturbed();
    assert_eq!(state("inspect", "early --verify").code, 0);
}
