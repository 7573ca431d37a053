//! The `nexmark` crate's events, with ids as text so that every key is a string.

use std::iter::Take;
use std::task::{Poll, Waker};

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event;
use serde::{Deserialize, Serialize};
use tidewheel::prelude::*;
use tidewheel::source::{Partition, Records};

use crate::events::{Auction, Bid, Event, Person};

const PARTITIONS: u64 = 2;
/// 2026-06-01T00:00:00Z.
const START: u64 = 1_780_272_000_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct WholePerson {
    #[serde(flatten)]
    person: Person,
    email_address: String,
    credit_card: String,
    extra: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WholeAuction {
    #[serde(flatten)]
    auction: Auction,
    item_name: String,
    description: String,
    initial_bid: usize,
    reserve: usize,
    expires: u64,
    extra: String,
}

type WholeEvent = Event<WholePerson, WholeAuction, Bid>;

pub fn events(pipeline: &Pipeline, count: u64, rate: usize, partition: u64) -> Stream<WholeEvent> {
    let config =
        NexmarkConfig { base_time: START, first_rate: rate, next_rate: rate, ..NexmarkConfig::default() };
    let events = EventGenerator::new(config).with_offset(partition).with_step(PARTITIONS);
    pipeline
        .read(vec![Generated(events.take((count / PARTITIONS) as usize))])
        .without_event_time()
        .fail_on_rejects()
}

struct Generated(Take<EventGenerator>);

impl Partition for Generated {
    type Chunk = Records<WholeEvent>;

    fn read(&mut self, _: &Waker) -> Poll<Result<Option<Self::Chunk>>> {
        let records: Self::Chunk = self.0.by_ref().take(1024).map(with_text_ids).collect();
        Poll::Ready(Ok((!records.is_empty()).then_some(records)))
    }
}

fn with_text_ids(event: event::Event) -> WholeEvent {
    let date_time = event.timestamp() as i64;
    match event {
        event::Event::Person(event::Person {
            id,
            name,
            email_address,
            credit_card,
            city,
            state,
            extra,
            ..
        }) => {
            let person = Person { id: id.to_string(), name, city, state, date_time };
            Event::Person(WholePerson { person, email_address, credit_card, extra })
        }
        event::Event::Auction(whole) => {
            let event::Auction {
                id,
                item_name,
                description,
                initial_bid,
                reserve,
                expires,
                seller,
                category,
                extra,
                ..
            } = whole;
            let auction = Auction {
                id: id.to_string(),
                seller: seller.to_string(),
                category: category as u64,
                date_time,
            };
            Event::Auction(WholeAuction {
                auction,
                item_name,
                description,
                initial_bid,
                reserve,
                expires,
                extra,
            })
        }
        event::Event::Bid(event::Bid { auction, bidder, price, channel, url, extra, .. }) => {
            let (auction, bidder) = (auction.to_string(), bidder.to_string());
            Event::Bid(Bid { auction, bidder, price: price as u64, channel, url, extra, date_time })
        }
    }
}
