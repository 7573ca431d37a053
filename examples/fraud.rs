//! A fraud rule with state and timers: a tiny payment that tests a card, then a large one within a minute.
//!
//! ```sh
//! cargo run --example fraud -- examples/data/payments.jsonl
//! ```

use serde::{Deserialize, Serialize};
use tidewheel::prelude::*;

const REFRESH: Span = Span::seconds(1);
const SUSPICION: Span = Span::minutes(1);

#[derive(Clone, Serialize, Deserialize)]
struct Payment {
    card: String,
    amount: f64,
    at: EventTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Alert {
    card: String,
    probes: usize,
    amount: f64,
}

struct CardTesting;

impl KeyedProcess<String, Payment> for CardTesting {
    /// When each tiny payment stops being suspicious.
    type State = Vec<EventTime>;
    type Out = Alert;

    fn on_record(&self, payment: Payment, context: &mut Context<String, Self::State, Alert>) {
        if payment.amount < 1.0 {
            context.state().push(payment.at + SUSPICION);
            context.set_timer(payment.at + SUSPICION);
        } else if payment.amount > 500.0 {
            let probes = context.clear_state();
            probes.iter().for_each(|until| context.cancel_timer(*until));
            if !probes.is_empty() {
                context.emit(Alert { card: payment.card, probes: probes.len(), amount: payment.amount });
            }
        }
    }

    fn on_timer(&self, context: &mut Context<String, Self::State, Alert>) {
        let now = context.time();
        context.state().retain(|until| *until > now);
        if context.state().is_empty() {
            context.clear_state();
        }
    }
}

fn alerts(payments: Stream<Payment>) -> Stream<Alert> {
    payments.key_by(|payment| payment.card.clone()).process(CardTesting).named("card testing")
}

fn main() -> ExitCode {
    tidewheel::main(REFRESH, |job| {
        let payments = job.read(files::json::<Payment>(job.inputs()));
        let payments = payments.event_time(|payment| payment.at, Watermarks::out_of_order(Span::seconds(10)));
        alerts(payments.fail_on_rejects()).write(files::json_lines(job.output()));
    })
}

#[test]
fn suspicion_lasts_a_minute_whatever_order_payments_arrive_in() {
    let at = EventTime::from_seconds;
    let pay = |card: &str, amount, second| Payment { card: card.into(), amount, at: at(second) };
    let test = tidewheel::testing::Harness::new(REFRESH);
    let (input, payments) = test.input(|payment: &Payment| payment.at, Watermarks::default());
    let alerts = alerts(payments).collect();
    let mut run = test.start();

    input.send([pay("a", 900.0, 59), pay("a", 0.5, 0), pay("b", 0.5, 0), pay("b", 900.0, 60)]);
    run.advance_to(at(59));
    assert_eq!(alerts.take(), []);
    run.advance_to(at(120));
    assert_eq!(alerts.take(), [Alert { card: "a".into(), probes: 1, amount: 900.0 }]);
}
