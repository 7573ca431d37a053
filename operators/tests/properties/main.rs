//! Holds each stateful operator to a brute-force model, after every tick of seeded streams with late
//! records and retractions, on one to four workers. `TIDEWHEEL_TEST_SEEDS=5000` runs more seeds.

mod aggregates;
mod compositions;
mod joins;
mod keyed;
mod rankings;
mod trial;
mod upgrades;
