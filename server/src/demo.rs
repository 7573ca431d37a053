//! Made-up traffic, which takes the same way in as real views.

use std::collections::VecDeque;
use std::fmt::Write;

use rand::prelude::*;
use rand_distr::Zipf;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Deserialize;
use tidewheel_dataflow::{EventTime, Fingerprint, LatenessSchedule, Span, Text, Timing};
use tidewheel_leaderboard::Revision;
use utoipa::ToSchema;

/// How often traffic is made.
pub const STEP: Span = Span::milliseconds(100);
const VIEWS_PER_STEP: usize = 150;
/// At the peak of a viral spell.
const VIRAL_VIEWS_PER_STEP: f64 = 90.0;
const VIRAL_STEPS: u32 = 300;
/// About half of the records that a viral video gets.
const VIRAL_RECORDS: i64 = 8_000;
const LATE_RECORDS: i64 = 1_500;
const MAX_DELTA: i64 = 1_000_000_000;
/// Every so many steps, some videos trade places in popularity.
const DRIFT_STEPS: u64 = 5;

const REGIONS: [&str; 8] = ["US", "IN", "BR", "JP", "DE", "GB", "MX", "KR"];
/// Each category's subjects, and the ways that a title puts one.
const GENRES: [(&str, [&str; 8], [&str; 6]); 6] = [
    (
        "music",
        ["Cello", "Marimba", "Banjo", "Synth", "Tuba", "Harp", "Accordion", "Steel drum"],
        [
            "{} in a stairwell",
            "{} duet at dawn",
            "One take: {} and rain",
            "{} lesson one",
            "Midnight {} set",
            "{} on a ferry",
        ],
    ),
    (
        "gaming",
        ["Castle", "Swamp", "Glacier", "Volcano", "Desert", "Sky temple", "Sewer", "Moon base"],
        [
            "{} level, no jumps",
            "{} speedrun",
            "Every {} secret",
            "{} boss, blindfolded",
            "Rebuilding the {}",
            "{} glitch explained",
        ],
    ),
    (
        "cooking",
        ["Dumplings", "Flatbread", "Ramen", "Paella", "Pancakes", "Curry", "Tacos", "Risotto"],
        [
            "{} in ten minutes",
            "{} over a campfire",
            "{} for forty",
            "The science of {}",
            "{}, three ways",
            "{} gone wrong",
        ],
    ),
    (
        "science",
        ["Tides", "Magnets", "Lightning", "Comets", "Glaciers", "Fungi", "Echoes", "Bubbles"],
        [
            "How {} work",
            "{} in slow motion",
            "{} up close",
            "Five myths about {}",
            "{} at home",
            "A year of {}",
        ],
    ),
    (
        "sports",
        ["Curling", "Surfing", "Fencing", "Bouldering", "Handball", "Rowing", "Archery", "Table tennis"],
        [
            "{}: the last minute",
            "{} for beginners",
            "{} in the snow",
            "Best of {}",
            "{} from above",
            "{} rules in a minute",
        ],
    ),
    (
        "pets",
        ["Kitten", "Parrot", "Tortoise", "Beagle", "Ferret", "Goat", "Hamster", "Duckling"],
        [
            "{} meets snow",
            "{} versus cardboard",
            "{} learns the stairs",
            "A day with a {}",
            "{} steals lunch",
            "{} finds a mirror",
        ],
    ),
];
const VIDEOS: usize = 6 * 8 * 6;

fn id_of(video: usize) -> String {
    Fingerprint::of(&video.to_le_bytes()).to_array()[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The category and the title.
fn describe(video: usize) -> (&'static str, String) {
    let (category, subjects, patterns) = GENRES[video % 6];
    let (subject, pattern) = (subjects[video / 6 % 8], patterns[video / 48]);
    let subject = if pattern.starts_with('{') { subject.into() } else { subject.to_lowercase() };
    (category, pattern.replace("{}", &subject))
}

/// The demo's videos, as the text of a catalog.
pub fn made_up_catalog() -> String {
    let row = |video| format!("{},\"{}\",{}\n", id_of(video), describe(video).1, describe(video).0);
    (0..VIDEOS).map(row).fold("videoId,title,category\n".into(), |all: String, row| all + &row)
}

/// What the demo's buttons do.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stunt {
    Viral,
    Late,
    Purge,
}

#[derive(Clone, Copy)]
struct View {
    id: u64,
    video: usize,
    time: EventTime,
    region: &'static str,
    /// How many views the record stands for.
    weight: i64,
}

/// A video whose views swell and ebb.
struct ViralVideo {
    video: usize,
    age_steps: u32,
    region: Option<&'static str>,
    weight: i64,
}

pub struct Demo {
    rng: Xoshiro256PlusPlus,
    timing: Timing,
    /// Videos by popularity.
    order: Vec<usize>,
    steps: u64,
    viral: Vec<ViralVideo>,
    /// The views whose panes are still open.
    recent_views: VecDeque<View>,
}

impl Demo {
    pub fn new(timing: Timing) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(EventTime::now().millis() as u64);
        let mut order = Vec::from_iter(0..VIDEOS);
        order.shuffle(&mut rng);
        Self { rng, timing, order, steps: 0, viral: Vec::new(), recent_views: VecDeque::new() }
    }

    fn create_view(
        &mut self,
        video: usize,
        time: EventTime,
        region: Option<&'static str>,
        weight: i64,
    ) -> View {
        // Each video has a region where it does better than elsewhere.
        let place = Zipf::new(REGIONS.len() as f64, 0.7).expect("both are above 0").sample(&mut self.rng)
            as usize
            - 1;
        let index = if self.rng.random_bool(0.3) { video / 6 % REGIONS.len() } else { place };
        View { id: self.rng.random(), video, time, region: region.unwrap_or(REGIONS[index]), weight }
    }

    /// An unpopular video that belongs on `board`, and is not among its first entries.
    fn pick_obscure_video(&mut self, board: &Revision) -> usize {
        let (category, shown) =
            (board.board.group.category.to_string(), &board.entries[..board.entries.len().min(10)]);
        let fits = |video: &&usize| {
            (category.is_empty() || category == describe(**video).0)
                && shown.iter().all(|entry| entry.key != Text::new(&id_of(**video)))
        };
        let candidates = self.order[VIDEOS / 4..].iter().filter(fits);
        *candidates.choose(&mut self.rng).unwrap_or(&self.order[VIDEOS - 1])
    }

    /// The records of one step, as JSON Lines.
    pub fn step(&mut self, now: EventTime) -> String {
        self.steps += 1;
        if self.steps.is_multiple_of(DRIFT_STEPS) {
            let place = self.rng.random_range(0..24);
            self.order.swap(place, place + self.rng.random_range(1..=place + 2));
        }
        let popularity = Zipf::new(VIDEOS as f64 + 2.0, 0.9).expect("both are above 0");
        // Leaving out the first two ranks makes for a closer race.
        let ranks = popularity.sample_iter(&mut self.rng).filter_map(|rank| (rank as usize).checked_sub(3));
        let mut videos: Vec<_> = ranks.take(VIEWS_PER_STEP).map(|rank| (self.order[rank], None, 1)).collect();
        self.viral.retain_mut(|ViralVideo { video, age_steps, region, weight }| {
            *age_steps += 1;
            let swell = (f64::from(*age_steps) / f64::from(VIRAL_STEPS)).sqrt() * std::f64::consts::PI;
            videos.extend(std::iter::repeat_n(
                (*video, *region, *weight),
                (swell.sin() * VIRAL_VIEWS_PER_STEP) as usize,
            ));
            *age_steps < VIRAL_STEPS
        });
        let mut lines = String::new();
        for (video, region, weight) in videos {
            let view = self.create_view(video, now, region, weight);
            self.recent_views.push_back(view);
            // Some are sent twice, as after a timeout.
            (0..1 + u8::from(self.rng.random_bool(0.02))).for_each(|_| write(&mut lines, view, ""));
        }
        let open_from = LatenessSchedule::from(self.timing).open_from(self.timing.tick_after(now));
        while self.recent_views.pop_front_if(|view| view.time < open_from).is_some() {}
        lines
    }

    /// The records of a stunt, and what it does, in words. It is sized so that it shows on `board`.
    pub fn perform(&mut self, stunt: Stunt, board: &Revision, now: EventTime) -> (String, String) {
        let (mut lines, lateness) = (String::new(), self.timing.lateness().millis());
        let region = REGIONS.into_iter().find(|region| Text::new(region) == board.board.group.region);
        let get_count = |rank: usize| board.entries.get(rank - 1).map_or(0, |entry| entry.count);
        let get_weight = |views: i64, records: i64| (views / records + 1).min(MAX_DELTA);
        let message = match stunt {
            Stunt::Viral => {
                let (video, weight) =
                    (self.pick_obscure_video(board), get_weight(get_count(1), VIRAL_RECORDS));
                self.viral.truncate(4);
                self.viral.insert(0, ViralVideo { video, age_steps: 0, region, weight });
                format!("“{}” is going viral.", describe(video).1)
            }
            Stunt::Late => {
                let (video, weight) =
                    (self.pick_obscure_video(board), get_weight(get_count(3), LATE_RECORDS / 2));
                for _ in 0..LATE_RECORDS {
                    // The oldest are too late, and show up among the rejects.
                    let delay = self.rng.random_range(lateness / 4..=lateness + lateness / 8);
                    let time = EventTime::from_millis(now.millis() - delay);
                    write(&mut lines, self.create_view(video, time, region, weight), "");
                }
                let (views, title) = (LATE_RECORDS * weight, describe(video).1);
                format!("{views} views of “{title}” arrive late, and revise the windows that are still open.")
            }
            Stunt::Purge => {
                let find_video = |id: &Text| (0..VIDEOS).find(|video| Text::new(&id_of(*video)) == *id);
                let leader =
                    board.entries.iter().find_map(|entry| Some((find_video(&entry.key)?, entry.count)));
                let ((video, count), mut purged) = (leader.unwrap_or((self.order[0], 0)), 0);
                self.viral.retain(|viral| viral.video != video);
                self.recent_views.retain(|view| {
                    let is_purged = view.video == video && region.is_none_or(|region| region == view.region);
                    if is_purged {
                        write(&mut lines, *view, r#","bot":true,"eligibilityVersion":1"#);
                        purged += view.weight;
                    }
                    !is_purged
                });
                // Older views are no longer known by id, so one record takes back what is left of half the count.
                if let remainder @ 1.. = (count / 2 - purged).min(MAX_DELTA) {
                    let time =
                        EventTime::from_millis(now.millis() - lateness / 4).max(board.board.window.start);
                    write(&mut lines, self.create_view(video, time, region, -remainder), "");
                    purged += remainder;
                }
                format!("{purged} views of “{}” are ruled to be bots, and taken back.", describe(video).1)
            }
        };
        (lines, message)
    }
}

fn write(lines: &mut String, View { id, video, time, region, weight }: View, more: &str) {
    let (video, category, time) = (id_of(video), GENRES[video % 6].0, time.millis());
    let delta = if weight == 1 { String::new() } else { format!(r#","delta":{weight}"#) };
    writeln!(
        lines,
        r#"{{"eventId":"{id:x}","videoId":"{video}","eventTime":{time},"region":"{region}","category":"{category}"{delta}{more}}}"#
    )
    .expect("writing to memory");
}
