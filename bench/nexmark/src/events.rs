//! The events, as plain structs. A query reads only the fields that it needs.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidewheel::prelude::*;
use tidewheel::{Data, Job};

/// One line of the input.
#[derive(Clone, Serialize, Deserialize)]
pub enum Event<P, A, B> {
    Person(P),
    Auction(A),
    Bid(B),
}

pub trait Dated: DeserializeOwned + Data {
    fn date_time(&self) -> i64;
}

macro_rules! dated_structs {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Serialize, Deserialize)]
        pub struct $name {
            $(pub $field: $type,)*
            pub date_time: i64,
        }

        impl Dated for $name {
            fn date_time(&self) -> i64 {
                self.date_time
            }
        }
    )*};
}

dated_structs! {
    /// An event of a kind that the query does not use.
    Unused {}
    Person { id: String, name: String, city: String, state: String }
    Auction { id: String, seller: String, category: u64 }
    Bid { auction: String, bidder: String, price: u64, channel: String, url: String, extra: String }
    BidOn { auction: String }
    BidBy { bidder: String }
    BidPrice { auction: String, bidder: String, price: u64, extra: String }
}

fn read<P: Dated, A: Dated, B: Dated, T: Data>(
    job: &Job,
    select: fn(Event<P, A, B>) -> Option<T>,
) -> Stream<T> {
    let time = |event: &Event<P, A, B>| match event {
        Event::Person(person) => EventTime::from_millis(person.date_time()),
        Event::Auction(auction) => EventTime::from_millis(auction.date_time()),
        Event::Bid(bid) => EventTime::from_millis(bid.date_time()),
    };
    job.read(files::json(job.inputs()))
        .event_time(time, Watermarks::default())
        .select(select)
        .fail_on_rejects()
}

pub fn bids<B: Dated>(job: &Job) -> Stream<B> {
    read(job, |event: Event<Unused, Unused, B>| if let Event::Bid(bid) = event { Some(bid) } else { None })
}

pub fn people_and_auctions(job: &Job) -> (Stream<Person>, Stream<Auction>) {
    let events =
        read(job, |event: Event<Person, Auction, Unused>| (!matches!(event, Event::Bid(_))).then_some(event));
    (
        events.clone().flat_map(|event| if let Event::Person(person) = event { Some(person) } else { None }),
        events.flat_map(|event| if let Event::Auction(auction) = event { Some(auction) } else { None }),
    )
}
