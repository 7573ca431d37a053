//! The queries. `bench/nexmark/queries.sql` has each as SQL, and results are arrays in its order.

use std::cmp::Ordering;

use tidewheel::prelude::*;
use tidewheel::{Data, Job};

use crate::events::{Bid, BidBy, BidOn, BidPrice, bids, people_and_auctions};

const TEN_SECONDS: Span = Span::seconds(10);

/// Query 3: who sells in category 10 from three states.
pub fn local_items(job: &Job) -> Stream<(String, String, String, String)> {
    let (people, auctions) = people_and_auctions(job);
    let locals = people.filter(|person| ["or", "id", "ca"].contains(&person.state.as_str()));
    auctions
        .filter(|auction| auction.category == 10)
        .key_by(|auction| auction.seller.clone())
        .join(locals.key_by(|person| person.id.clone()))
        .map(|(auction, person)| (person.name, person.city, person.state, auction.id))
}

/// Query 5: the auctions with the most bids in the last ten seconds, every two seconds.
pub fn hot_items(job: &Job) -> Stream<(i64, String, u64)> {
    let step = Span::seconds(2);
    bids::<BidOn>(job)
        .key_by(|bid| bid.auction.clone())
        .window(Windows::sliding(TEN_SECONDS, step))
        .count()
        .key_by(|_| ())
        .window(Windows::tumbling(step))
        .aggregate(AllHighest(|count: &Windowed<String, u64>| count.value))
        .flat_map(|hottest| hottest.value)
        .map(|count| (count.window.end.millis(), count.key, count.value))
}

/// Query 7: the highest bids of each ten seconds.
pub fn highest_bids(job: &Job) -> Stream<(String, String, u64, i64, String)> {
    bids::<BidPrice>(job)
        .key_by(|_| ())
        .window(Windows::tumbling(TEN_SECONDS))
        .aggregate(AllHighest(|bid: &BidPrice| bid.price))
        .flat_map(|highest| highest.value)
        .map(|bid| (bid.auction, bid.bidder, bid.price, bid.date_time, bid.extra))
}

/// Query 8: who opened an auction in the same ten seconds as their account.
pub fn new_sellers(job: &Job) -> Stream<(String, String, i64)> {
    let ((people, auctions), windows) = (people_and_auctions(job), Windows::tumbling(TEN_SECONDS));
    let sellers = auctions.key_by(|auction| auction.seller.clone()).window(windows.clone()).count();
    people
        .key_by(|person| person.id.clone())
        .window_join(sellers.key_by(|seller| seller.key.clone()), windows)
        .map(|pair| (pair.key, pair.value.0.name, pair.window.start.millis()))
}

/// Query 11: how many bids each bidder made in each session.
pub fn sessions(job: &Job) -> Stream<(String, u64, i64, i64)> {
    bids::<BidBy>(job).key_by(|bid| bid.bidder.clone()).session_window(TEN_SECONDS).count().map(|session| {
        (session.key, session.value, session.window.start.millis(), session.window.end.millis())
    })
}

/// Query 18: each bidder's last bid in each auction.
pub fn last_bids(job: &Job) -> Stream<Upsert<(String, String), Bid>> {
    let key = |bid: &Bid| (bid.bidder.clone(), bid.auction.clone());
    bids::<Bid>(job).key_by(key).top_n(1, |bid| bid.date_time).upserts(key)
}

/// Query 19: the ten highest bids of each auction.
pub fn top_bids(job: &Job) -> Stream<Change<Bid>> {
    bids::<Bid>(job).key_by(|bid| bid.auction.clone()).top_n(10, |bid| bid.price).changes()
}

/// All records that share the highest score.
struct AllHighest<F>(F);

impl<T: Data, F: Fn(&T) -> u64 + Send + Sync + 'static> Aggregate<T> for AllHighest<F> {
    type Accumulator = Vec<T>;
    type Output = Vec<T>;

    fn add(&self, highest: &mut Vec<T>, record: T, copies: i64) {
        match highest.first().map_or(Ordering::Greater, |best| self.0(&record).cmp(&self.0(best))) {
            Ordering::Less => return,
            Ordering::Equal => {}
            Ordering::Greater => highest.clear(),
        }
        highest.extend(std::iter::repeat_n(record, copies as usize));
    }

    fn merge(&self, highest: &mut Vec<T>, other: Vec<T>) {
        other.into_iter().for_each(|record| self.add(highest, record, 1));
    }

    fn result(&self, highest: &Vec<T>) -> Result<Vec<T>> {
        Ok(highest.clone())
    }
}
