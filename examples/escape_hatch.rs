//! The escape hatch: rings of accounts that have paid each other, by differential's `iterate`.
//!
//! ```sh
//! cargo run --example escape_hatch -- examples/data/transfers.jsonl
//! ```

use serde::{Deserialize, Serialize};
use tidewheel::Changes;
use tidewheel::differential_dataflow::operators::Iterate;
use tidewheel::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
struct Transfer {
    from: String,
    to: String,
    at: EventTime,
}

/// Each account, beside the first by name of all that it is connected to.
fn rings(transfers: Stream<Transfer>) -> Stream<(String, String)> {
    let links = transfers.flat_map(|Transfer { from, to, .. }| [(from.clone(), to.clone()), (to, from)]);
    links.differential(connected).named("rings")
}

fn connected(links: Changes<'_, (String, String)>) -> Changes<'_, (String, String)> {
    let links = links.map(|(link, _)| link);
    let own_names = links.clone().map(|(account, _)| (account.clone(), account));
    own_names
        .clone()
        .iterate(|scope, labels| {
            labels
                .join_map(links.enter(scope), |_, label, neighbour| (neighbour.clone(), label.clone()))
                .concat(own_names.enter(scope))
                .reduce(|_, labels, lowest| lowest.push((labels[0].0.clone(), 1)))
        })
        .map(|labelled| (labelled, EventTime::MIN))
}

fn main() -> ExitCode {
    tidewheel::main(Span::seconds(1), |job| {
        let transfers = job
            .read(files::json::<Transfer>(job.inputs()))
            .event_time(|transfer| transfer.at, Watermarks::default());
        rings(transfers.fail_on_rejects())
            .upserts(|(account, _)| account.clone())
            .write(files::json_lines(job.output()));
    })
}

#[test]
fn a_transfer_joins_two_rings() {
    let transfer = |second, from: &str, to: &str| {
        (second, Transfer { from: from.into(), to: to.into(), at: EventTime::from_seconds(second) })
    };
    let labels = |transfers: &[(i64, Transfer)]| -> String {
        tidewheel::testing::results(transfers.to_vec(), rings).into_iter().map(|(_, ring)| ring).collect()
    };
    let transfers = [transfer(0, "a", "b"), transfer(1, "d", "c"), transfer(2, "b", "d")];
    assert_eq!((labels(&transfers[..2]), labels(&transfers)), ("aacc".into(), "aaaa".into()));
}
