//! The one operator behind all that keep state and a timer for each key.

use tidewheel_dataflow::state::{KeyedState, PREFETCH_DISTANCE, prefetch_strings};
use tidewheel_dataflow::{Data, KeyGroup, Operator, Output, Result, Row, Stream, Tick};

use super::Key;

/// What happens for one key. Rows of a tick come in any order, and a retraction may come before the
/// row that it takes back, so results are worked out only when the tick closes.
pub(crate) trait KeyLogic<K>: Send + Sync + 'static {
    type In: Data;
    type Out: Data;
    type State: Data + Default;

    /// Takes a row that arrives in the output's tick, and says by which tick to fire.
    fn absorb(&self, state: &mut Self::State, row: Row<Self::In>, output: &Output<Self::Out>) -> Tick;

    /// Emits what is due at the close of the output's tick.
    fn fire(&self, key: &K, state: &mut Self::State, output: &mut Output<Self::Out>) -> Result<Next>;
}

/// What a key needs after it has fired.
pub(crate) enum Next {
    /// To fire again at a later tick.
    At(Tick),
    /// To be kept until its next row.
    Wait,
    /// Nothing: its state is as new.
    Forget,
}

/// Brings each key's rows together, and runs `logic` on them.
pub(crate) fn per_key<K: Key, L: KeyLogic<K>>(rows: Stream<(K, L::In)>, logic: L) -> Stream<L::Out> {
    rows.exchange(|(key, _)| Some(KeyGroup::of(key)))
        .apply("per key", PerKey(logic, std::marker::PhantomData))
}

struct PerKey<K, L>(L, std::marker::PhantomData<K>);

impl<K: Key, L: KeyLogic<K>> Operator for PerKey<K, L> {
    type In = (K, L::In);
    type Out = L::Out;
    type State = KeyedState<K, L::State>;

    fn apply(
        &self,
        keys: &mut Self::State,
        rows: Vec<Row<Self::In>>,
        output: &mut Output<L::Out>,
    ) -> Result<()> {
        let hash = |(at, row): (usize, &Row<Self::In>)| {
            rows.get(at + PREFETCH_DISTANCE / 4).inspect(|row| prefetch_strings(&row.value));
            keys.hash(&row.value.0)
        };
        let hashes: Vec<_> = rows.iter().enumerate().map(hash).collect();
        for (at, Row { value: (key, value), time, diff, origin }) in rows.into_iter().enumerate() {
            hashes.get(at + PREFETCH_DISTANCE).inspect(|hash| keys.prefetch_index(**hash));
            hashes.get(at + PREFETCH_DISTANCE / 2).inspect(|hash| keys.prefetch_value(**hash));
            let place = keys.place(key, hashes[at]);
            let due = self.0.absorb(keys.at(place).1, Row { value, time, diff, origin }, output);
            keys.fire_by(place, due.max(output.tick()));
        }
        Ok(())
    }

    fn close_tick(&self, keys: &mut Self::State, output: &mut Output<L::Out>) -> Result<()> {
        let now = output.tick();
        keys.fire(now, |keys, place| {
            let (key, state) = keys.at(place);
            match self.0.fire(key, state, output)? {
                Next::At(tick) if tick > now => keys.fire_by(place, tick),
                Next::At(_) => debug_assert_eq!(now, Tick::MAX, "a key must fire later, if there is a later"),
                Next::Wait => {}
                Next::Forget => keys.remove(place),
            }
            Ok(())
        })
    }

    /// Each key computes its next timer when it fires.
    fn reschedule(&self, keys: &mut Self::State, tick: Tick, _: &Output<L::Out>) {
        keys.fire_all_by(tick);
    }

    fn timer(&self, keys: &Self::State) -> Option<Tick> {
        keys.timer()
    }
}
