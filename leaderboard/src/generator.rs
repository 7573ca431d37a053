//! Made-up view records, for trying things out.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;

use rand::prelude::*;
use rand_distr::Zipf;
use rand_xoshiro::Xoshiro256PlusPlus;
use tidewheel_dataflow::{EventTime, Span};

const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const REGIONS: [&str; 20] = [
    "US", "IN", "BR", "ID", "JP", "MX", "DE", "GB", "FR", "KR", "PH", "TR", "VN", "EG", "TH", "ES", "IT",
    "CA", "PL", "NG",
];
const CATEGORIES: [&str; 10] =
    ["Music", "Gaming", "News", "Sports", "Comedy", "Education", "Film", "Travel", "Science", "Pets"];
/// How long one video is viral.
const VIRAL_SPELL: Span = Span::minutes(10);
/// How often popularity shifts to other videos.
const DRIFT: Span = Span::minutes(20);

/// The shape of a made-up stream.
#[derive(Clone, Debug)]
pub struct Traffic {
    /// How many views there are, before retries, reloads and corrections.
    pub events: u64,
    /// How many videos there are.
    pub videos: u64,
    /// When the first view may happen.
    pub start: EventTime,
    /// How long the views go on.
    pub span: Span,
    /// The Zipf exponent of popularity; 0 is uniform.
    pub skew: f64,
    /// The share of views on the video that is viral at the time.
    pub viral: f64,
    /// The share of views that are later ruled ineligible.
    pub corrections: f64,
    /// The share of records that arrive 5 to 50 minutes after their time.
    pub late: f64,
    /// The same seed gives the same stream.
    pub seed: u64,
}

/// Records in order of arrival, each of which displays as a line of JSON.
///
/// Popularity is Zipf and drifts. There are retries, reloads, short views, bots and late arrivals.
pub struct Generator {
    traffic: Traffic,
    rng: Xoshiro256PlusPlus,
    popularity: Zipf<f64>,
    regions: Zipf<f64>,
    made: u64,
    now: i64,
    under_way: BinaryHeap<Reverse<(i64, MadeUpView)>>,
}

/// A record of a [`Generator`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MadeUpView {
    id: u128,
    video: u64,
    time: i64,
    session: u64,
    region: u8,
    category: u8,
    watch_seconds: u16,
    is_bot: bool,
    is_correction: bool,
}

impl Generator {
    /// A generator, or what is wrong with `traffic`.
    pub fn new(traffic: Traffic) -> Result<Self, String> {
        if ![traffic.viral, traffic.corrections, traffic.late].iter().all(|share| (0.0..=1.0).contains(share))
        {
            return Err("the viral, corrected and late shares must each be from 0 to 1".into());
        }
        let zipf = |items: u64, skew| {
            Zipf::new(items as f64, skew)
                .map_err(|_| "there must be a video, and the skew must not be negative")
        };
        Ok(Self {
            rng: Xoshiro256PlusPlus::seed_from_u64(traffic.seed),
            popularity: zipf(traffic.videos, traffic.skew)?,
            regions: zipf(REGIONS.len() as u64, 1.0)?,
            made: 0,
            now: i64::MIN,
            under_way: BinaryHeap::new(),
            traffic,
        })
    }

    fn make_view(&mut self) {
        let Traffic { events, videos, start, span, viral, corrections, late, seed, .. } = self.traffic;
        let offset =
            ((self.made as f64 + self.rng.random::<f64>()) / events as f64 * span.millis() as f64) as u64;
        let video = if self.rng.random_bool(viral) {
            scramble(scramble(seed) ^ (offset / VIRAL_SPELL.millis() as u64)) % videos
        } else {
            (self.popularity.sample(&mut self.rng) as u64).wrapping_add(offset / DRIFT.millis() as u64 * 3)
                % videos
        };
        let seconds = if self.rng.random_bool(0.1) { 0..30 } else { 30..900 };
        (self.made, self.now) = (self.made + 1, start.millis() + offset as i64);
        let view = MadeUpView {
            id: self.rng.random(),
            video: scramble(video ^ scramble(seed)),
            time: self.now,
            session: scramble(self.rng.random_range(0..=events / 4)),
            region: self.regions.sample(&mut self.rng) as u8 - 1,
            category: (video % CATEGORIES.len() as u64) as u8,
            watch_seconds: self.rng.random_range(seconds),
            is_bot: self.rng.random_bool(0.01),
            is_correction: false,
        };
        let reload = MadeUpView { id: self.rng.random(), ..view };
        for (record, share) in [
            (view, 1.0),
            (view, 0.02),
            (reload, 0.01),
            (MadeUpView { is_correction: true, ..view }, corrections),
        ] {
            if self.rng.random_bool(share) {
                let delay = match self.rng.random::<f64>() {
                    luck if luck < late => 300_000..3_000_000,
                    ..0.02 => 30_000..140_000,
                    _ => 0..20_000,
                };
                self.under_way.push(Reverse((view.time + self.rng.random_range(delay), record)));
            }
        }
    }
}

impl Iterator for Generator {
    type Item = MadeUpView;

    fn next(&mut self) -> Option<MadeUpView> {
        while self.made < self.traffic.events && self.under_way.peek().is_none_or(|next| next.0.0 > self.now)
        {
            self.make_view();
        }
        self.under_way.pop().map(|Reverse((_, view))| view)
    }
}

/// The finalizer of SplitMix64: different numbers stay different, and look unrelated.
fn scramble(number: u64) -> u64 {
    let number = number.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let number = (number ^ number >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ number >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ number >> 31
}

/// The low bits of a number as `LENGTH` URL-safe characters.
struct Token<const LENGTH: usize>(u128);

impl<const LENGTH: usize> fmt::Display for Token<LENGTH> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letters: [u8; LENGTH] =
            std::array::from_fn(|place| ALPHABET[(self.0 >> (6 * place)) as usize % 64]);
        f.write_str(str::from_utf8(&letters).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Display for MadeUpView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            r#"{{"eventId":"{}","videoId":"{}","eventTime":{},"sessionId":"{}","region":"{}","category":"{}","watchSeconds":{},"bot":{}{}}}"#,
            Token::<22>(self.id),
            Token::<11>(self.video.into()),
            self.time,
            Token::<16>(u128::from(scramble(self.session)) << 64 | u128::from(self.session)),
            REGIONS[usize::from(self.region)],
            CATEGORIES[usize::from(self.category)],
            self.watch_seconds,
            self.is_bot,
            if self.is_correction { r#","eligibilityVersion":1,"eligible":false"# } else { "" },
        )
    }
}
